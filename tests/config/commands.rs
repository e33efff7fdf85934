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
    assert_says(
        &ran.errors,
        "templates.tf, line 22: node_templates.configuration_id: not carried over",
    );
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
