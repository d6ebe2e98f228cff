# The full image has git and a C compiler, which the builder `host` needs.
FROM python:3.13

COPY pyproject.toml README.md requirements.lock /source/
COPY orchestrator /source/orchestrator
RUN pip install --no-cache-dir --constraint /source/requirements.lock "/source[fleet]"

WORKDIR /site
ENTRYPOINT ["nightwheel"]
