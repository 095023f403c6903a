# The `agency` command, for `serve` and `worker`. See docs/deployment.md.
FROM python:3.11-slim AS build
ARG EXTRAS=postgres,temporal,web,documents,notify,slack,graph
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/agency \
    && /opt/agency/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/agency /opt/agency
RUN useradd --create-home --uid 1000 agency
USER 1000
WORKDIR /home/agency
ENV PATH=/opt/agency/bin:$PATH
EXPOSE 8750
ENTRYPOINT ["agency"]
CMD ["--help"]
