# Build from the top of the repository: docker build -f deploy/Dockerfile -t newsdesk:0.3.0 .
FROM python:3.14-slim AS build

# numba's cache is keyed by CPU. With the builder's own, every other machine would compile again.
ARG CPU=generic
ENV PATH=/opt/newsdesk/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/newsdesk \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES=""

WORKDIR /source
COPY . .
# hadolint ignore=DL3013
RUN python -m venv /opt/newsdesk \
    && pip install --no-cache-dir ".[fast,registry,store,tables]" \
    && pip uninstall --yes pip \
    && deploy/precompile

FROM python:3.14-slim

ARG CPU=generic
ENV PATH=/opt/newsdesk/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/newsdesk \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NEWSDESK_METRICS=0.0.0.0:9108

RUN useradd --uid 10001 --no-log-init --create-home --home-dir /data newsdesk \
    && install -d -o 10001 -g 10001 /store
COPY --from=build /opt/newsdesk /opt/newsdesk
COPY --from=build /var/cache/newsdesk /var/cache/newsdesk

USER 10001:10001
WORKDIR /data
EXPOSE 9108 9109 9110
ENTRYPOINT ["newsdesk"]
