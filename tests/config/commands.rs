//! The built binary. No test here gets as far as connecting to anything.

use std::{os::unix::process::CommandExt, process::Command};

use plimsoll::config::Config;
use serde_json::Value;

use crate::{assert_says, in_repository, sample, saved};

struct Ran {
    code: i32,
    output: String,
    errors: String,
}

fn run_as(program: &str, arguments: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.arg0(program).args(arguments).env_clear().current_dir(in_repository(""));
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_REGION", "eu-west-1");
    command.env("AWS_ACCESS_KEY_ID", "dummy").env("AWS_SECRET_ACCESS_KEY", "dummy");
    let ran = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: ran.status.code().unwrap(), output: text(ran.stdout), errors: text(ran.stderr) }
}

fn run(arguments: &[&str]) -> Ran {
    run_as("plimsoll", arguments)
}

#[test]
fn command_lines_written_for_cluster_autoscaler_reach_run() {
    for (program, arguments) in [
        ("plimsoll", &["run"][..]),
        ("plimsoll", &["--v=4"]),
        ("plimsoll", &["/bin/cluster-autoscaler", "--v=4"]),
        ("./cluster-autoscaler", &["-v", "4"]),
        ("./cluster-autoscaler", &[]),
    ] {
        let ran = run_as(program, arguments);
        assert_eq!(ran.code, 2);
        assert_says(&ran.errors, "--cloud-provider is missing");
    }
}

#[test]
fn magnum_is_inferred_from_an_openstack_file_and_from_no_other() {
    for (text, provider) in [
        ("[Global]\nauth-url=https://keystone.example.com/v3\n", "magnum".into()),
        ("[global]\nproject-id = p\n", Value::Null),
    ] {
        let file = saved(text);
        let path = file.path().to_str().unwrap();
        let ran = run(&["config", "check", "-o", "json", "--", "--cloud-config", path]);
        assert_eq!(serde_json::from_str::<Value>(&ran.output).unwrap()["cloud_provider"], provider);
    }
}

#[test]
fn help_is_short_and_the_rest_is_a_flag_away() {
    let (short, all) = (run(&["run", "--help"]).output, run(&["run", "--help-all"]).output);
    assert!(short.lines().count() < 70, "{short}");
    for heading in ["Cloud:", "Cluster:", "Scaling:", "Journal and monitoring:"] {
        assert_says(&short, heading);
    }
    assert!(all.contains("--max-pod-eviction-time") && !short.contains("--max-pod-eviction-time"));
    assert_says(&run(&["--help"]).output, "  run ");
}

#[test]
fn check_prints_settings_that_load_to_the_same() {
    let ran = run(&["config", "check", "config/auto-provisioning.yaml"]);
    let wanted = Config::from_file(&in_repository("config/auto-provisioning.yaml")).unwrap();
    assert_eq!((ran.code, Config::from_yaml(&ran.output).unwrap()), (0, wanted));
}

#[test]
fn check_takes_a_pasted_command_line_and_hides_passwords() {
    let pasted = sample("okd-args.txt");
    let mut arguments = vec!["config", "check", "-o", "json", "--"];
    arguments.extend(pasted.lines().chain(["--nats-url=nats://me:hunter2@a:4222,hunter2@b"]));
    let ran = run(&arguments);
    let settings: Value = serde_json::from_str(&ran.output).unwrap();
    assert_eq!(settings["scale_down_unneeded_time"], "1h30m");
    assert_eq!(settings["nats_url"], "nats://HIDDEN@a:4222,HIDDEN@b");
    assert_says(&ran.errors, "--alsologtostderr not needed here");
}

fn check(flags: &str) -> Ran {
    run(&["config", "check", "--"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
}

#[test]
fn check_refuses_in_the_words_of_run() {
    let (junk, short) = (saved("[Global\n: ["), saved("short"));
    let [junk, short] = [&junk, &short].map(|file| file.path().display());
    let mut cases = vec![
        "--v=4".to_owned(),
        "--cloud-provider=clusterapi --node-group-auto-discovery=capi:namespace=demo".into(),
        format!("--cloud-provider=openshift --kubeconfig={junk}"),
        "--cloud-provider=openshift --api-address=192.0.2.1:0".into(),
        format!("--cloud-provider=openshift --nats-url=127.0.0.1:1 --nats-signing-key={short}"),
        "--cloud-provider=magnum --nodes=1:2:a".into(),
        "--cloud-provider=magnum --cluster-name=c --node-group-auto-discovery=magnum:role=master"
            .into(),
        format!("--cloud-provider=magnum --cluster-name=c --nodes=1:2:a --cloud-config={junk}"),
        "--cloud-provider=externalgrpc".into(),
        "--cloud-provider=externalgrpc --cloud-config=missing.yaml".into(),
    ];
    if cfg!(feature = "aws") {
        cases.push("--cloud-provider=aws".into());
        cases.push("--cloud-provider=aws --node-group-auto-discovery=asg:tags=a".into());
        cases.push("--cloud-provider=aws --nodes=1:2:a --aws-interruption-queue=jobs".into());
    }
    if cfg!(feature = "gke") {
        cases.push("--cloud-provider=gce --nodes=1:2:not-a-link".into());
        cases.push("--cloud-provider=gke --nodes=1:2:a".into());
    }
    for flags in cases {
        let flags = format!("--kubernetes=http://127.0.0.1:1 --address=127.0.0.1:0 {flags}");
        let checked = check(&flags);
        assert_eq!(checked.code, 2, "{flags}");
        let ran = run(&flags.split(' ').collect::<Vec<_>>());
        assert_eq!((ran.code, ran.errors.lines().last()), (2, checked.errors.lines().last()));
    }
}

#[test]
fn check_passes_sound_flags_and_calls_no_server() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let address = server.local_addr().unwrap();
    let files = [
        format!("address: {address}"),
        format!("[Global]\nauth-url=http://{address}/v3\nuser-id=u\npassword=p\ntrust-id=t\n"),
        format!("[global]\napi-endpoint=http://{address}\ncontainer-api-endpoint=http://{address}"),
        format!(
            "[ServiceOverride \"a\"]\nService=autoscaling\nRegion=us-east-1\nURL=http://{address}"
        ),
    ]
    .map(saved);
    let [grpc, openstack, google, aws] = files.each_ref().map(|file| file.path().display());
    let mut cases = vec![
        format!("externalgrpc --cloud-config={grpc} --nats-url={address}"),
        format!("magnum --cloud-config={openstack} --cluster-name=c --nodes=1:2:a"),
        "clusterapi --node-group-auto-discovery=clusterapi:namespace=a".into(),
        "openshift".into(),
    ];
    if cfg!(feature = "aws") {
        cases.push(format!("aws --cloud-config={aws} --nodes=1:2:a"));
    }
    if cfg!(feature = "gke") {
        let cluster = "projects/p/locations/l/clusters/c";
        cases.push(format!("gke --cloud-config={google} --nodes=1:2:a --cluster-name={cluster}"));
    }
    for flags in cases {
        let ran = check(&format!("--kubernetes=http://{address} --cloud-provider={flags}"));
        assert_eq!((ran.code, ran.errors.as_str()), (0, ""), "{flags}");
    }
    assert_eq!(server.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn check_names_a_pods_file_that_it_cannot_see_and_checks_the_rest() {
    let flags = "--cloud-provider=magnum --cloud-config=/only/in/the/pod --nodes=1:2:a";
    assert_says(&check(flags).errors, "--cluster-name is missing");
    let ran = check(&format!("{flags} --cluster-name=c"));
    assert_eq!(ran.code, 0);
    assert_says(&ran.errors, "/only/in/the/pod is not on this machine");
}

#[test]
fn another_clouds_provider_is_pointed_to_externalgrpc() {
    for provider in ["azure", "hetzner", "rancher", "oci", "civo"] {
        let ran = check(&format!("--cloud-provider={provider}"));
        assert_eq!(ran.code, 2);
        assert_says(&ran.errors, "as a gRPC server, and use externalgrpc");
    }
}

#[test]
fn a_bad_file_exits_with_2_and_prints_no_settings() {
    let file = saved("policy:\n  enabld: true\n");
    let path = file.path().to_str().unwrap();
    let ran = run(&["config", "check", path]);
    assert_eq!((ran.code, ran.output.as_str()), (2, ""));
    assert_says(
        &ran.errors,
        &format!("{path}, line 2: policy.enabld: unknown key: did you mean enabled?"),
    );
    let ran = run(&["config", "import", "tests/config/data/gke-no-memory-limit.tfvars"]);
    assert_eq!((ran.code, ran.output.as_str()), (2, ""));
}

#[test]
fn import_prints_a_file_and_keeps_its_notes_apart() {
    let ran = run(&["config", "import", "tests/config/data/templates.tf"]);
    let policy = Config::from_yaml(&ran.output).unwrap().settings.policy;
    assert_eq!(policy.node_templates[1].custom_labels["example.com/tier"], "1.10");
    assert_says(&ran.errors, "templates.tf, line 37: use_spot_fallbacks: not carried over");
}

#[test]
fn the_schema_is_flat_and_closed() {
    let schema: Value = serde_json::from_str(&run(&["config", "schema"]).output).unwrap();
    assert_eq!(schema["additionalProperties"], false);
    assert_eq!(schema["properties"]["scan_interval"]["default"], "10s");
    assert_eq!(schema["properties"]["namespace"]["default"], "kube-system");
}

#[test]
fn bash_completes_a_rare_flag() {
    let script = run(&["completions", "bash"]).output;
    let ask = "COMP_WORDS=(plimsoll run --max-pod-ev); COMP_CWORD=2; \
        _plimsoll plimsoll --max-pod-ev run; echo \"${COMPREPLY[@]}\"";
    let answer = Command::new("bash").arg(saved(script + ask).path()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "--max-pod-eviction-time\n");
}
