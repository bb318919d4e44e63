# An image with the softverbs command, pytest with its plugin, and rdma-core's example programs.
# Its containers need no capability and no device. docs/recipes.md shows how to use it.

FROM rust:1-bookworm AS build

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-pip \
    && rm -rf /var/lib/apt/lists/*

COPY . /source

RUN python3 -m pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /source

# The wheel needs the glibc that it was built with, so both stages are of one Debian release.
FROM python:3.13-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ibverbs-utils rdmacm-utils \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=build,source=/wheels,target=/wheels \
    python3 -m pip install --no-cache-dir /wheels/*.whl pytest==9.2.0

CMD ["softverbs", "run", "--", "ibv_devinfo"]
