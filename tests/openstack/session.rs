//! The connection to OpenStack: certificates, rate limits and rotated credentials.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    sync::Arc,
};

use plimsoll::{cloud::CloudError, model::FailureClass};
use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs, pki_types::PrivateKeyDer,
};

use crate::{
    contract::World,
    fake::{Driver, Fake, Group, PASSWORD},
    support::assert_says,
};

async fn fake() -> Fake {
    Fake::start(Driver::Heat, [Group::new("w", 0, 10, 0)]).await
}

/// Marked as an authority, as `openssl req -x509` does.
fn self_signed(host: &str, last_year: i32) -> (Certificate, KeyPair) {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(last_year, 1, 1);
    let key = KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap(), key)
}

/// The URL of a Keystone that turns one login down.
fn serve_once(certificate: &Certificate, key: &KeyPair) -> String {
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![certificate.der().clone()], key).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || -> std::io::Result<usize> {
        let connection = ServerConnection::new(Arc::new(config)).unwrap();
        let mut stream = StreamOwned::new(connection, listener.accept()?.0);
        stream.read_exact(&mut [0; 4])?;
        stream.write_all(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")?;
        stream.read_to_end(&mut vec![])
    });
    url
}

#[tokio::test]
async fn a_self_signed_server_is_trusted_only_as_the_ca_file_has_it() {
    let fake = fake().await;
    let ini = fs::read_to_string(fake.cloud_config()).unwrap();
    let ca_file = fake.cloud_config().with_file_name("ca.pem");
    for (case, host, last_year, is_named, answer) in [
        ("named in the file", "127.0.0.1", 3000, true, "Keystone answered 401"),
        ("a lookalike", "127.0.0.1", 3000, false, "is not trusted"),
        ("for another host", "keystone.invalid", 3000, true, "is not trusted"),
        ("expired", "127.0.0.1", 2001, true, "is not trusted"),
    ] {
        eprintln!("{case}");
        let (served, key) = self_signed(host, last_year);
        let named = if is_named { served.pem() } else { self_signed(host, last_year).0.pem() };
        fs::write(&ca_file, named).unwrap();
        let ini = ini.replace(&fake.url, &serve_once(&served, &key));
        fs::write(fake.cloud_config(), format!("{ini}ca-file={}\n", ca_file.display())).unwrap();
        assert_says(fake.connect_with(&fake.config()).await.err().unwrap(), answer);
    }
}

#[tokio::test]
async fn a_service_is_left_alone_for_as_long_as_it_asks() {
    for (wait, is_left_alone) in
        [("120", true), ("Thu, 01 Jan 2099 00:00:00 GMT", true), ("0", false), ("soon", false)]
    {
        let fake = fake().await;
        let provider = fake.connect().await;
        fake.cloud().retry_after = Some(wait);
        provider.observe(&[]).await.unwrap_err();
        fake.cloud().retry_after = None;
        let is_throttled = matches!(
            provider.observe(&[]).await,
            Err(CloudError::Refused(failure)) if failure.class == FailureClass::Throttled
        );
        assert_eq!(is_throttled, is_left_alone, "{wait}");
    }
}

#[tokio::test]
async fn a_rotated_password_is_read_at_the_next_login() {
    let fake = fake().await;
    let provider = fake.connect().await;
    let ini = fs::read_to_string(fake.cloud_config()).unwrap();
    fs::write(fake.cloud_config(), ini.replace(PASSWORD, "rotated")).unwrap();
    fake.cloud().password = "rotated";
    fake.cloud().logins += 1;
    provider.observe(&[]).await.unwrap();
}
