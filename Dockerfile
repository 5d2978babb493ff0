# docker build -t pathseg .                       for the CPU
# docker build -t pathseg:cuda --target cuda .    with torch, for an NVIDIA GPU

FROM python:3.14-slim-trixie AS python
# The base has no bytecode, and a read-only root would compile it anew at each start.
RUN python3 -m compileall -q -x '/(test|site-packages)/' /usr/local/lib/python3.14
ENV PATH=/opt/pathseg/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    NUMBA_CACHE_DIR=/opt/pathseg/kernels

FROM python AS build
# pyjpegls, which highdicom needs, has no wheel for this Python.
RUN apt-get update \
    && apt-get install -y --no-install-recommends "g++=4:14.*" \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY docker/requirements-build.txt docker/requirements.txt docker/
RUN python3 -m venv /opt/tools \
    && python3 -m venv --without-pip /opt/pathseg \
    && /opt/tools/bin/pip install --no-cache-dir --require-hashes -r docker/requirements-build.txt \
    && /opt/tools/bin/pip --python /opt/pathseg/bin/python install --no-cache-dir --require-hashes \
        -r docker/requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY configs configs/
COPY models models/
COPY pathseg pathseg/
COPY docker/entrypoint.sh /opt/pathseg/bin/entrypoint
COPY docker/compile_kernels.py docker/
RUN /opt/tools/bin/hatchling build -t wheel \
    && /opt/tools/bin/pip --python /opt/pathseg/bin/python install --no-cache-dir --no-deps dist/*.whl \
    && /opt/pathseg/bin/python docker/compile_kernels.py \
    && chmod -R a+rX /opt/pathseg \
    && chmod a+x /opt/pathseg/bin/entrypoint

FROM build AS build-cuda
COPY docker/requirements-cuda.txt docker/
RUN /opt/tools/bin/pip --python /opt/pathseg/bin/python install --no-cache-dir --require-hashes \
    -r docker/requirements-cuda.txt

FROM python AS job
# Libraries look these up, and the user may have no entry in /etc/passwd.
ENV HOME=/tmp \
    USER=pathseg \
    PATHSEG_OUT=/out \
    PATHSEG_LOG_FORMAT=json
WORKDIR /out
USER 10001:10001
ENTRYPOINT ["entrypoint"]
CMD ["segment", "/in"]

FROM job AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-cuda /opt/pathseg /opt/pathseg

FROM job AS cpu
COPY --from=build /opt/pathseg /opt/pathseg
