# From the top of a checkout: docker build -f deploy/Dockerfile -t trimtab .
FROM python:3.11-slim-bookworm

# qemu-img gives a second opinion on uploaded images.
RUN apt-get update \
    && apt-get install -y --no-install-recommends qemu-utils \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --no-create-home trimtab \
    && install -d -m 0700 -o trimtab /var/lib/trimtab

COPY requirements.txt /src/
RUN pip install --no-cache-dir --requirement /src/requirements.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src

USER trimtab
ENV TRIMTAB_DATA=/var/lib/trimtab
VOLUME /var/lib/trimtab
EXPOSE 8000
ENTRYPOINT ["trimtab"]
CMD ["up", "--bind", "0.0.0.0:8000", "--no-agent"]
