FROM python:3.11-slim

RUN useradd --create-home --uid 1000 user
USER user
ENV PATH=/home/user/venv/bin:$PATH \
    SPARRING_HOST=0.0.0.0 \
    SPARRING_PORT=7860
WORKDIR /home/user/app

COPY --chown=user . .
RUN python -m venv /home/user/venv && pip install --no-cache-dir --constraint constraints.txt .

EXPOSE 7860
CMD ["python", "app.py"]
