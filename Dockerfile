FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 NUMBA_CACHE_DIR=/home/beatknn/kernels BEATKNN_LOG_FORMAT=json
# For Chinese, Japanese, Korean and Devanagari names in PDF charts.
RUN apt-get update && apt-get install -y --no-install-recommends fonts-wqy-microhei fonts-lohit-deva \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 beatknn

WORKDIR /src
COPY requirements.txt ./
RUN pip install --no-deps -r requirements.txt
COPY pyproject.toml README.md ./
COPY app app
COPY workers workers
COPY migrations migrations
RUN pip install --no-deps .

USER 10001
WORKDIR /home/beatknn
# For this processor. On another, a worker compiles them again as it starts.
RUN python -m beatknn_workers.kernels && mkdir beatknn-data

EXPOSE 8000
CMD ["beatknn", "serve", "--host", "0.0.0.0"]
