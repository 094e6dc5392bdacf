# From the top of a checkout: docker build -f deploy/Dockerfile -t trimtab .
FROM python:3.11-slim-bookworm

# qemu-img checks uploaded images. Its version is left open, because Debian keeps only the newest.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends qemu-utils \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home trimtab \
    && install -d -m 0700 -o trimtab /var/lib/trimtab

COPY requirements.txt /src/
RUN pip install --no-cache-dir --requirement /src/requirements.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src

USER 10001
ENV TRIMTAB_DATA=/var/lib/trimtab
VOLUME /var/lib/trimtab
EXPOSE 8000
ENTRYPOINT ["trimtab"]
CMD ["up", "--bind", "0.0.0.0:8000", "--no-agent"]
