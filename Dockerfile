FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1 \
    ONWARD_APP=workers.app:app \
    ONWARD_EXAMPLE_DIR=/data

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home onward && install -d -o onward -g onward /data

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY scheduler /src/scheduler
RUN pip install --no-cache-dir -c /src/constraints.txt /src

WORKDIR /app
COPY workers workers
COPY compensators compensators
COPY config config

USER 10001
CMD ["onward", "worker"]
