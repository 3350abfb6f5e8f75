# The image that sessions run in. The node is not part of it: the manager mounts its own.
ARG BASE_IMAGE=debian:trixie-slim
FROM ${BASE_IMAGE}

ENV LANG=C.UTF-8

COPY install.sh packages.txt packages-docker.txt /usr/share/toolserver/
RUN sh /usr/share/toolserver/install.sh packages.txt

# With /usr/local as a virtual environment, pip may install anything and upgrade what
# Debian ships, and it is on every shell's PATH. The rest spares each new sandbox the
# work of a first import.
RUN /usr/bin/python3 -m venv --system-site-packages /usr/local \
    && rm /usr/local/bin/[Aa]ctivate* \
    && python -m ipykernel install --sys-prefix \
    && python -m compileall -q -j 0 /usr/lib/python3.* \
    && python -c 'import matplotlib.pyplot'

# 1 adds a Docker engine, which the node starts in a privileged sandbox.
ARG WITH_DOCKER=0
RUN [ "$WITH_DOCKER" = 0 ] || sh /usr/share/toolserver/install.sh packages-docker.txt

CMD ["bash"]
