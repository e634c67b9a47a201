<!-- Makes a job server from Beam's runner for Flink or Spark: a small jar that names its libraries in lib/. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardmill</groupId>
  <artifactId>job-server</artifactId>
  <version>1</version>
  <properties>
    <beam.version>2.77.0</beam.version>
    <spark.version>3.5.7</spark.version>
  </properties>
  <dependencies>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>2.0.16</version></dependency>
  </dependencies>
  <profiles>
    <profile>
      <id>flink</id>
      <properties><main>org.apache.beam.runners.flink.FlinkJobServerDriver</main></properties>
      <dependencies>
        <dependency><groupId>org.apache.beam</groupId><artifactId>beam-runners-flink-2.0</artifactId><version>${beam.version}</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spark</id>
      <properties><main>org.apache.beam.runners.spark.SparkJobServerDriver</main></properties>
      <dependencies>
        <dependency><groupId>org.apache.beam</groupId><artifactId>beam-runners-spark-3</artifactId><version>${beam.version}</version></dependency>
        <dependency><groupId>org.apache.spark</groupId><artifactId>spark-streaming_2.12</artifactId><version>${spark.version}</version></dependency>
        <dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql_2.12</artifactId><version>${spark.version}</version></dependency>
        <!-- Spark and Beam name different versions of Jackson, whose parts must agree. -->
        <dependency><groupId>com.fasterxml.jackson.core</groupId><artifactId>jackson-databind</artifactId><version>2.18.8</version></dependency>
        <dependency><groupId>com.fasterxml.jackson.module</groupId><artifactId>jackson-module-scala_2.12</artifactId><version>2.18.6</version></dependency>
      </dependencies>
    </profile>
  </profiles>
  <build>
    <directory>${output}</directory>
    <finalName>job-server</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration><outputDirectory>${output}/lib</outputDirectory></configuration>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
        <configuration>
          <archive>
            <manifest><mainClass>${main}</mainClass><addClasspath>true</addClasspath><classpathPrefix>lib/</classpathPrefix></manifest>
            <!-- Java 17 hides what both engines reach into. -->
            <manifestEntries><Add-Opens>java.base/java.lang java.base/java.lang.invoke java.base/java.nio java.base/java.util java.base/sun.nio.ch</Add-Opens></manifestEntries>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
