//! The binary with the credentials that people have: an SSO profile, and a file that is rotated.

use serde_json::{Value, json};
use testbed::{ControlPlane, Daemon, Parts, objects};

use super::{Fake, end_to_end::daemon};

const PROFILE: &str = "\
[profile laptop]
region = eu-west-1
sso_session = work
sso_account_id = 111122223333
sso_role_name = ReadOnly

[sso-session work]
sso_region = eu-west-1
sso_start_url = http://127.0.0.1/start
";
/// `aws sso login` names its file after the SHA-1 of the session's name.
const TOKEN_FILE: &str = "e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn plan_works_with_an_sso_profile_and_says_that_its_prices_are_listed() {
    let fake = Fake::sized(0).await;
    fake.with(|account| account.key = Some("ASIASSO"));
    let mut program = Daemon::new(env!("CARGO_BIN_EXE_plimsoll"));
    let home = program.dir();
    let cache = home.join(".aws/sso/cache");
    std::fs::create_dir_all(&cache).unwrap();
    std::fs::write(home.join(".aws/config"), PROFILE).unwrap();
    let token = json!({"accessToken": "dummy-bearer", "expiresAt": "2999-01-01T00:00:00Z"});
    std::fs::write(cache.join(TOKEN_FILE), token.to_string()).unwrap();
    program.env("AWS_PROFILE", "laptop");
    program.env("AWS_ENDPOINT_URL", &fake.url).env("AWS_ENDPOINT_URL_SSO", &fake.url);
    program.env("AWS_ENDPOINT_URL_SSO_OIDC", &fake.url);

    let pod = fake.file("pod.json", &objects::pod("web", 3000, 1024).to_string());
    let args = ["plan", "--cloud-provider=aws", "--nodes=0:9:w", "-f", pod.to_str().unwrap()];
    let output = program.command(args.into_iter().chain(["-o", "json"])).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&plan["cost_after"], &plan["cost_basis"]), (&json!(192_000), &json!("list")));
    let text = String::from_utf8(program.command(args).await.stdout).unwrap();
    assert!(text.contains("$0.192/h (list price)"), "{text}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rotated_credentials_file_is_read_again() {
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let fake = Fake::sized(0).await;
    let mut daemon = daemon(&plane, &fake.url);
    daemon.args(["--nodes=0:9:w"]).start().healthy().await;
    let has_looked = || fake.with(|account| account.count("DescribeLaunchTemplateVersions") > 0);
    daemon.until("the first look", has_looked).await;

    let text = "[default]\naws_access_key_id = AKIDNEW\naws_secret_access_key = dummy-secret\n";
    std::fs::write(daemon.dir().join("credentials"), text).unwrap();
    fake.with(|account| account.key = Some("AKIDNEW"));
    fake.with(|account| account.calls.clear());
    let is_admitted = || fake.with(|account| account.count("DescribeAutoScalingGroups") > 0);
    daemon.until("a call with the new key", is_admitted).await;
    daemon.finish().await;
}
