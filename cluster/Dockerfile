# From the root of the checkout: docker build -f cluster/Dockerfile -t dcv:local .
FROM python:3.11-slim

# LightGBM's wheel needs the system's OpenMP library.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /tmp/source/
COPY dcv /tmp/source/dcv
# Add the libraries that your models need to this line.
RUN pip install --no-cache-dir /tmp/source

COPY cluster/node.sh cluster/make-certificates.sh cluster/dask.yaml cluster/example.py /opt/dcv/
RUN chmod -R a+rX /opt/dcv && useradd --create-home --uid 1000 dcv && install -d -o dcv /certificates
USER 1000
WORKDIR /home/dcv
