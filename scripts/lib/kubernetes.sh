# shellcheck shell=bash disable=SC2154
# The Kubernetes of scripts/servers: an API server and its etcd, with no node. A server's folder holds port, log,
# kubeconfig, a pid and options for each program, and a link to the bin/ that has helm and kubectl.

kubernetes_create() {
    local dir=$1 token etcd peer
    [[ -e $kubernetes/complete ]] || die "Kubernetes is missing" "run scripts/setup --tests"
    mkdir -m 700 "$dir"
    ln -s "$kubernetes/bin" "$dir/bin"
    free_port >"$dir/port"
    etcd=http://127.0.0.1:$(free_port)
    peer=http://127.0.0.1:$(free_port)
    make_certificates "$dir"
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$dir/tokens"
    printf '%s\n' "--data-dir=$dir/etcd" "--listen-client-urls=$etcd" "--advertise-client-urls=$etcd" \
        "--listen-peer-urls=$peer" "--initial-advertise-peer-urls=$peer" "--initial-cluster=default=$peer" \
        >"$dir/etcd.options"
    printf '%s\n' "--etcd-servers=$etcd" --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
        "--secure-port=$(<"$dir/port")" --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
        "--tls-cert-file=$dir/server.pem" "--tls-private-key-file=$dir/server.key" "--token-auth-file=$dir/tokens" \
        --authorization-mode=RBAC --service-account-issuer=throwaway "--service-account-key-file=$dir/ca.pem" \
        "--service-account-signing-key-file=$dir/ca.key" >"$dir/kube-apiserver.options"
    cat >"$dir/kubeconfig" <<CONFIG
apiVersion: v1
kind: Config
clusters: [{name: it, cluster: {server: "https://127.0.0.1:$(<"$dir/port")", certificate-authority: ca.pem}}]
users: [{name: it, user: {token: "$token"}}]
contexts: [{name: it, context: {cluster: it, user: it}}]
current-context: it
CONFIG
    kubernetes_start "$dir"
    cat "$dir/port"
}

kubernetes_runs() {
    [[ -e $1/$2.pid && $(ps -ww -o args= -p "$(<"$1/$2.pid")") == "$1/bin/$2 "* ]]
}

kubernetes_start() {
    local deadline=$((SECONDS + 180)) program options
    if kubernetes_runs "$1" etcd; then die "the server in $1 is running"; fi
    for program in etcd kube-apiserver; do
        mapfile -t options <"$1/$program.options"
        env --ignore-environment "$1/bin/$program" "${options[@]}" </dev/null &>>"$1/log" &
        echo $! >"$1/$program.pid"
    done
    until "$1/bin/kubectl" --kubeconfig "$1/kubeconfig" --cache-dir "$1/cache" get --raw /readyz &>/dev/null; do
        sleep 0.5
        kill -0 $! 2>/dev/null || die_with_log "$1" "the server in $1 ended"
        ((SECONDS < deadline)) || die_with_log "$1" "the server in $1 did not start"
    done
}

kubernetes_end() {
    local program
    for program in kube-apiserver etcd; do
        if kubernetes_runs "$1" "$program"; then kill "-$2" "$(<"$1/$program.pid")"; fi
        while kubernetes_runs "$1" "$program"; do sleep 0.05; done
    done
}

kubernetes_stop() { kubernetes_end "$1" TERM; }
kubernetes_crash() { kubernetes_end "$1" KILL; }
