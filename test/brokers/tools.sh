# shellcheck shell=bash
# Fetches the brokers and their clients into build/. Source it from the top directory, after common.sh.

# Usage: need_jars NAME LIST. The jars go to build/jars/NAME. A list is fetched in seconds, where Maven takes minutes.
need_jars() {
    local jars=$PWD/build/jars/$1 list=$PWD/$2 central=${MAVEN_CENTRAL:-https://repo.maven.apache.org/maven2}
    command -v java >/dev/null || need_packages default-jre-headless
    [[ ! $jars/complete -nt $list ]] || return 0
    need_packages curl ca-certificates
    rm -rf "$jars"
    mkdir -p "$jars"
    (cd "$jars" && sed -n "s|^[0-9a-f]*  |$central/|p" "$list" | xargs -n 1 -P 8 curl -fsSLO --retry 3 &&
        sed -n 's|^\([0-9a-f]*  \).*/|\1|p' "$list" | sha256sum --quiet -c) >&2 ||
        die "Could not fetch $1 from Maven Central."
    touch "$jars/complete"
}

# The distribution's server is older, and each series answers the retry of a refused message in its own way.
# test/support/nats_cluster.py has the same list. In 2.10.23 to 2.10.29 a race at the start (sendq.go may read the system
# account before it is set) leaves about one node in fifty on a busy machine unable to send any Raft message.
need_nats_releases() {
    local release
    for release in 2.10.22 2.11.9; do
        [[ ! -x build/nats/$release/nats-server ]] || continue
        need_go
        echo "Building nats-server $release" >&2
        GOBIN=$PWD/build/nats/$release CGO_ENABLED=0 go install "github.com/nats-io/nats-server/v2@v$release" >&2 ||
            die "Could not build nats-server $release, which needs Go 1.24 or later."
    done
}

# Makes $PYTHON one that has the clients, and the distribution's modules too.
need_broker_tools() {
    need_packages nats-server
    need_jars kafka test/brokers/kafka.jars
    need_venv brokers test/brokers/requirements.txt --system-site-packages
    export PYTHON=$PWD/build/venvs/brokers/bin/python PATH=$PATH:/usr/sbin
}
