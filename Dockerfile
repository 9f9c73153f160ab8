FROM python:3.11-slim

# Repair's shell, and its tasks from history, need git.
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 user
USER user
ENV PATH=/home/user/venv/bin:$PATH \
    SPARRING_HOST=0.0.0.0 \
    SPARRING_PORT=7860
WORKDIR /home/user/app

COPY --chown=user . .
# A pack that was mined with --python gets an environment like that one.
RUN for list in tasks/*/requirements.txt; do [ ! -f "$list" ] || { python -m venv "${list%/*}/.venv" && "${list%/*}/.venv/bin/pip" install --no-cache-dir --requirement "$list"; } || exit 1; done
# A Space passes its variables as build arguments. `train` lets the demo run a local model.
ARG SPARRING_EXTRAS=
RUN python -m venv /home/user/venv && pip install --no-cache-dir --constraint constraints.txt ".${SPARRING_EXTRAS:+[$SPARRING_EXTRAS]}"

EXPOSE 7860
CMD ["python", "app.py"]
