# One image that is both the Flex Template's launcher and the workers' container. Build it from the project's root.
# Keep the Beam version equal to the one in constraints.txt.
# An ordinary job must be launched from the same minor version of Python as this.
ARG PYTHON=3.11
FROM apache/beam_python${PYTHON}_sdk:2.78.0

COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:20260413-rc01 \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /opt/shardmill
COPY setup.py pyproject.toml constraints.txt ./
COPY shardmill shardmill
COPY beam_pipeline beam_pipeline
COPY deploy/launch.py deploy/launch.py
# With EXTRAS=heic the workers read HEIC files. That adds pillow-heif, whose wheels are under the GPL.
# For `predict`, add the runtime of your model: EXTRAS=onnx or EXTRAS=litert.
ARG EXTRAS=""
RUN pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/shardmill/deploy/launch.py
# The workers have the code already, so a launch stages none.
ENV SHARDMILL_IN_IMAGE=1

ENTRYPOINT ["/opt/apache/beam/boot"]
