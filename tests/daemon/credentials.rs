//! Each way of proving who we are to a real nats-server.

use async_nats::ConnectOptions;
use data_encoding::BASE64URL_NOPAD;
use nkeys::KeyPair;
use serde_json::{Value, json};
use testbed::{Daemon, Nats, Pki, until};

use crate::support::{give_file, logged, lone_daemon, messages, published};

/// The daemon publishes, an anonymous client is turned away, and the secret is in no log line.
async fn assert_admitted(mut daemon: Daemon, nats: &Nats, options: ConnectOptions, secret: &str) {
    daemon.args(["--v=6"]).start();
    published(&daemon).await;
    daemon.finish().await;
    assert!(async_nats::connect(nats.url()).await.is_err());
    let client = options.connect(nats.url()).await.unwrap();
    let first = messages(&client, "plimsoll_default").await.remove(0);
    assert_eq!(first.subject.as_str(), "plimsoll.default.daemon.started");
    assert!(!daemon.log().contains(secret));
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let encode = |part: Value| BASE64URL_NOPAD.encode(part.to_string().as_bytes());
    let (issuer_key, subject) = (issuer.public_key(), subject.public_key());
    let body = encode(json!({"iat": 1, "iss": issuer_key, "sub": subject, "nats": claims}));
    let signed = format!("{}.{body}", encode(json!({"typ": "JWT", "alg": "ed25519-nkey"})));
    format!("{signed}.{}", BASE64URL_NOPAD.encode(&issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test(flavor = "multi_thread")]
async fn an_nkey_works_over_mutual_tls() {
    let (pki, user) = (Pki::new(), KeyPair::new_user());
    let config = format!(
        "tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true, timeout: 30 }}\n\
         authorization {{ timeout: 30, users: [{{ nkey: {} }}] }}",
        pki.server_cert(),
        pki.server_key(),
        pki.ca(),
        user.public_key()
    );
    let Some(nats) = Nats::with_config(&config).await else { return };
    let ((mut daemon, _cloud), seed) = (lone_daemon().await, user.seed().unwrap());
    give_file(&mut daemon, "nats-nkey", &format!("\u{feff}{seed}\r\n"));
    daemon.args([
        format!("--nats-url={}", nats.url()),
        format!("--nats-ca={}", pki.ca().display()),
        format!("--nats-cert={}", pki.client_cert().display()),
        format!("--nats-key={}", pki.client_key().display()),
    ]);
    let options = ConnectOptions::with_nkey(seed.clone())
        .add_root_certificates(pki.ca())
        .add_client_certificate(pki.client_cert(), pki.client_key());
    assert_admitted(daemon, &nats, options, &seed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_self_signed_server_is_trusted_once_the_ca_file_holds_it() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let (cert, key) = (pki.ca(), pki.ca_key());
    let config = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 30 }}");
    let Some(nats) = Nats::with_config(&config).await else { return };
    let (mut daemon, _cloud) = lone_daemon().await;
    let trusted = format!("--nats-ca={}", stranger.ca().display());
    daemon.args([format!("--nats-url={}", nats.url()), trusted]).start();
    daemon.until("the refusal", || daemon.log().contains("invalid peer certificate")).await;
    std::fs::copy(cert, stranger.ca()).unwrap();
    published(&daemon).await;
    daemon.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credentials_file_works() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({
        "subs": -1, "conn": -1, "data": -1, "payload": -1, "wildcards": true,
        "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1,
    });
    let config = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nauthorization {{ timeout: 30 }}\n\
         resolver_preload: {{ {}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    );
    let Some(nats) = Nats::with_config(&config).await else { return };
    let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
    let (token, seed) = (jwt(&account, &user, claims), user.seed().unwrap());
    let file = format!(
        "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
    );
    let (mut daemon, _cloud) = lone_daemon().await;
    give_file(&mut daemon, "nats-credentials", &file.replace('\n', "\r\n"));
    daemon.args([format!("--nats-url={}", nats.url())]);
    assert_admitted(daemon, &nats, ConnectOptions::with_credentials(&file).unwrap(), &seed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_in_the_url_works_and_a_wrong_one_is_reported() {
    let config = "authorization { timeout: 30, user: plimsoll, password: \"sesame@1+2\" }";
    let Some(nats) = Nats::with_config(config).await else { return };
    let url = |password| format!("--nats-url=nats://plimsoll:{password}@127.0.0.1:{}", nats.port());
    let (mut wrong, _cloud) = lone_daemon().await;
    wrong.args([url("guess")]).start();
    logged(&wrong, "authorization violation").await;
    wrong.healthy().await;
    wrong.kill();

    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args([url("sesame%401+2")]);
    let options = ConnectOptions::with_user_and_password("plimsoll".into(), "sesame@1+2".into());
    assert_admitted(daemon, &nats, options, "sesame").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_cannot_serve_is_refused_at_the_start() {
    for (flag, want) in [
        ("nats-signing-key", "at least 16 characters"),
        ("nats-credentials", "does not hold a user JWT"),
        ("nats-nkey", "starts with SU"),
        ("nats-cert", "nats-key"),
    ] {
        let (mut daemon, _cloud) = lone_daemon().await;
        give_file(&mut daemon, flag, "sesame");
        daemon.args([format!("--nats-url=nats://127.0.0.1:{}", testbed::port())]).start();
        assert_eq!(daemon.wait().await.code(), Some(2), "{flag}");
        until(want, || daemon.log().replace('_', "-").contains(want)).await;
        assert!(!daemon.log().contains("sesame"));
    }
}
