# The context is the folder that `cargo xtask dist` lays out: the static binary, and its other name as a link.
FROM scratch
COPY . /
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["plimsoll"]
