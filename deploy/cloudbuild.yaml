steps:
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, deploy/Dockerfile, --build-arg, "EXTRAS=${_EXTRAS}", --tag, "${_IMAGE}", .]
substitutions:
  _EXTRAS: ""
images: ["${_IMAGE}"]
