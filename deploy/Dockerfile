# The runner, this package, the demo trainer and the shipped experiments. From the repository's root, or from
# the folder of `chaos mltrain unpack` with the package's wheel in it:
#   docker build -f deploy/Dockerfile -t REGISTRY/chaosmltrain:0.1.0 .
FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir "$(test -f setup.cfg && echo . || echo ./*.whl)"

FROM python:3.12-slim
COPY --from=build /opt/venv /opt/venv
COPY experiments /experiments
# Any user id works: nothing is written outside /tmp and the mounted volumes.
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:0
WORKDIR /tmp
ENTRYPOINT ["chaos", "--no-version-check"]
