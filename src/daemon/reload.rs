//! Reads the configuration again when its file changes, and on SIGHUP.

use std::{io, path::PathBuf, time::Duration};

use plimsoll_config::{CONFIG_BYTES_MAX, Config, Settings, read_text};
use serde_json::Value;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::block_in_place,
    time::timeout,
};

use super::{Reload, systemd};

/// The content is compared, not the file's times: a ConfigMap changes by the swap of a link.
const POLL: Duration = Duration::from_millis(500);
const REJECTION_BYTES_MAX: usize = 2000;

#[derive(Clone)]
pub(super) struct InForce {
    pub settings: Settings,
    /// Why they are not those of the file as it is now.
    pub rejection: Option<String>,
}

pub(super) fn start(
    config: &Config,
    file: Option<PathBuf>,
    reload: Reload,
) -> io::Result<watch::Receiver<InForce>> {
    let mut hangups = signal(SignalKind::hangup())?;
    let (current, settings) =
        watch::channel(InForce { settings: config.settings.clone(), rejection: None });
    let read = move || file.as_ref().and_then(|file| read_text(file, CONFIG_BYTES_MAX).ok());
    let launched = config.clone();
    let mut loaded = read();
    tokio::spawn(async move {
        let mut previous = loaded.clone();
        loop {
            let asked = timeout(POLL, hangups.recv()).await.is_ok();
            let text = block_in_place(&read);
            // A half-written file can be valid, so a change counts once two reads agree.
            if asked || (text != loaded && text == previous) {
                loaded.clone_from(&text);
                block_in_place(|| systemd::reloading(|| apply(&launched, reload(), &current)));
            }
            previous = text;
        }
    });
    Ok(settings)
}

fn apply(launched: &Config, reloaded: Result<Config, String>, current: &watch::Sender<InForce>) {
    let reloaded = match reloaded {
        Ok(reloaded) => reloaded,
        Err(error) => {
            tracing::error!("keeping the old configuration: {error}");
            let start = &error[..error.floor_char_boundary(REJECTION_BYTES_MAX)];
            let line = start.lines().map(str::trim).collect::<Vec<_>>().join(" ");
            return current.send_modify(|in_force| in_force.rejection = Some(line));
        }
    };
    let fixed = changes_that_need_a_restart(launched, &reloaded);
    if !fixed.is_empty() {
        tracing::warn!("a change to these keys needs a restart: {}", fixed.join(", "));
    }
    let at_launch = &launched.settings;
    let settings = Settings {
        dry_run: at_launch.dry_run,
        capacity_buffer_controller_enabled: at_launch.capacity_buffer_controller_enabled,
        capacity_buffer_pod_injection_enabled: at_launch.capacity_buffer_pod_injection_enabled,
        capacity_quotas_enabled: at_launch.capacity_quotas_enabled,
        enable_provisioning_requests: at_launch.enable_provisioning_requests,
        ..reloaded.settings
    };
    if current.borrow().settings == settings {
        tracing::info!("reloaded the configuration: the settings are as before");
    } else {
        tracing::info!("reloaded the configuration");
    }
    current.send_replace(InForce { settings, rejection: None });
}

/// Names only, for a value may be a secret.
fn changes_that_need_a_restart(launched: &Config, reloaded: &Config) -> Vec<String> {
    let keys = |config: &Config| {
        let mut keys = serde_json::to_value(&config.runtime).unwrap_or_default();
        // A dry run has no lease, and a stream of its own.
        keys["dry_run"] = config.settings.dry_run.into();
        // These say which kinds are watched.
        let settings = &config.settings;
        for (key, is_on) in [
            ("capacity_buffer_controller_enabled", settings.capacity_buffer_controller_enabled),
            (
                "capacity_buffer_pod_injection_enabled",
                settings.capacity_buffer_pod_injection_enabled,
            ),
            ("capacity_quotas_enabled", settings.capacity_quotas_enabled),
            ("enable_provisioning_requests", settings.enable_provisioning_requests),
        ] {
            keys[key] = is_on.into();
        }
        keys
    };
    let old = keys(launched);
    let Value::Object(new) = keys(reloaded) else { return Vec::new() };
    let reads_cron_jobs = |config: &Config| config.settings.policy.forecast.reads_cron_jobs();
    let lacks_watch = reads_cron_jobs(reloaded) && !reads_cron_jobs(launched);
    let changed = new.into_iter().filter(|(key, value)| old[key] != *value).map(|(key, _)| key);
    changed.chain(lacks_watch.then(|| "policy.forecast.cron_jobs".into())).collect()
}
