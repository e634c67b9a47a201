steps:
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, deploy/Dockerfile, --tag, "${_IMAGE}", .]
images: ["${_IMAGE}"]
