//! TLS, client certificates and passwords.

use crate::support::*;

const PASSWORD: &str = "correct-horse";

/// `ca`, `server` and `client`, and a `stranger` that signs itself.
fn make_certificates(mnt: &TestMount, ip: &str) {
    mnt.sh(&format!(
        "cd $BASE
         new() {{ name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
             -subj /CN=$name -keyout $name.key -out $name.pem \"$@\" 2>/dev/null; }}
         new ca; new stranger
         for name in server client; do
             new $name -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false -addext subjectAltName=IP:{ip}
         done
         printf '\\xef\\xbb\\xbf{PASSWORD}\\r\\n' >password; echo wrong-{PASSWORD} >wrong"
    ))
    .ok();
}

#[test]
fn each_wrong_setting_is_named_and_no_secret_is_shown() {
    let (mnt, ip) = (TestMount::new(), own_loopback());
    make_certificates(&mnt, &ip);
    let base = mnt.base.display();
    let server = format!(
        "--cert-file {base}/server.pem --key-file {base}/server.key --client-cert-auth --trusted-ca-file {base}/ca.pem"
    );
    let client = format!("--cacert {base}/ca.pem --cert {base}/client.pem --key {base}/client.key");
    let etcd = EtcdServer::start_with(1, &ip, [&server, &client]);
    for command in [
        "user add root:other",
        "user grant-role root root",
        &format!("user add guard:{PASSWORD}"),
        &format!("user add idle:{PASSWORD}"),
        "role add guard",
        "role grant-permission guard --prefix readwrite /walguard/",
        "user grant-role guard guard",
        "auth enable",
    ] {
        etcd.ask(command).ok();
    }
    let good = format!(
        "[cluster]\netcd = 'https://{ip}:12000'\nca = '{base}/ca.pem'\ncert = '{base}/client.pem'\n\
         key = '{base}/client.key'\nuser = 'guard'\npassword_file = '{base}/password'"
    );

    let mut shown = String::new();
    for (right, wrong, message) in [
        (":12000", ":12001", format!("https://{ip}:12001 cannot be reached")),
        ("/ca.pem", "/stranger.pem", format!("under the `ca` {base}/stranger.pem")),
        ("/client.", "/stranger.", format!("refuses the `cert` {base}/stranger.pem")),
        ("client.key", "stranger.key", format!("with the `key` {base}/stranger.key")),
        (
            "/password",
            "/wrong",
            format!("refuses the user guard with the password in {base}/wrong"),
        ),
        ("'guard'", "'idle'", "may read and write the prefix /walguard/".into()),
    ] {
        let mounted = mnt.try_mount(&good.replace(right, wrong), &[]);
        shown += &mounted.exits(0).says(&message).stdout;
        shown += &mnt.wg("doctor", &[]).exits(1).says(&message).stdout;
        mnt.unmount();
    }
    for (policy, message) in [
        (good.replace("client.key", "client.pem"), "has no private key"),
        (good.replace("/password", "/absent"), "cannot read cluster.password_file"),
        (
            good.replace("https://", &format!("https://guard:{PASSWORD}@")),
            "must not have a password",
        ),
        (format!("{good}\npassword = '{PASSWORD}'"), "unknown key `password`"),
        (good.replace(&format!("{base}/password"), PASSWORD), "absolute path"),
    ] {
        shown += &mnt.try_mount(&policy, &[]).exits(2).says(message).stderr;
    }

    // A reload mends it under a running daemon.
    mnt.mount(&good.replace("/password", "/wrong"));
    mnt.set_policy(&good);
    mnt.wg("reload", &[]).ok();
    wait_for("the connection", || mnt.status()["cluster"]["etcd"].is_string());
    mnt.lease("log");
    // Setting a password voids its user's tokens, and the guard logs in again on the same connection.
    let connections = || mnt.log().matches("connected to etcd").count();
    let before = connections();
    let etcdctl =
        format!("ETCDCTL_API=3 etcdctl --endpoints {} {client} --user root:other", etcd.urls()[0]);
    mnt.sh(&format!("{etcdctl} user passwd guard --interactive=false <<<{PASSWORD}")).ok();
    mnt.lease("later");
    assert_eq!(connections(), before, "{}", mnt.log());
    mnt.wg("doctor", &[]).says("is version 3.");
    shown += &(mnt.status().to_string() + &mnt.log());
    shown += &mnt.sh("find .quarantine/hosts -type f -exec cat {} +").ok();
    assert!(!shown.contains(PASSWORD) && !shown.contains("PRIVATE"), "{shown}");
}
