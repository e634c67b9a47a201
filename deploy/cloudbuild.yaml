steps:
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, deploy/Dockerfile, --build-arg, "EXTRAS=${_EXTRAS}", --build-arg, "PYTHON=${_PYTHON}",
           --tag, "${_IMAGE}", .]
substitutions:
  _EXTRAS: ""
  _PYTHON: "3.11"
images: ["${_IMAGE}"]
