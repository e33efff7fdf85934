//! What `run` would refuse as it starts, found without contacting anything.

use std::path::{Path, PathBuf};

use plimsoll_bus::Broker;
use plimsoll_cloud::{self as cloud, CloudConfig};
use plimsoll_cluster as cluster;
use plimsoll_config::{Config, Runtime};

use super::run::NO_PROVIDER;
use crate::{cli::Error, http::api};

/// A file alone may be a policy, which leaves the provider to the flags. A command line may not.
pub fn check(mut config: Config, is_command_line: bool) -> Result<(), Error> {
    let runtime = &mut config.runtime;
    let file = match forget_if_elsewhere(&mut runtime.cloud_config.clone()) {
        true => CloudConfig::Elsewhere,
        false => CloudConfig::Here,
    };
    if !forget_if_elsewhere(&mut runtime.api_token_file) {
        api::check(&runtime.api_address, runtime.api_token_file.as_deref()).map_err(refused)?;
    }
    let Runtime { kubeconfig, nats_credentials, nats_nkey, nats_ca, nats_signing_key, .. } =
        runtime;
    for path in [kubeconfig, nats_credentials, nats_nkey, nats_ca, nats_signing_key] {
        forget_if_elsewhere(path);
    }
    if [&mut runtime.nats_cert, &mut runtime.nats_key].map(forget_if_elsewhere).contains(&true) {
        (runtime.nats_cert, runtime.nats_key) = (None, None);
    }
    Broker::check(runtime).map_err(refused)?;

    let threads = tokio::runtime::Builder::new_current_thread().enable_all().build();
    threads.map_err(|error| Error::Failed(error.to_string()))?.block_on(async {
        let runtime = &config.runtime;
        cluster::check(runtime).await.map_err(refused)?;
        match runtime.cloud_provider.as_deref() {
            None if is_command_line => return Err(refused(NO_PROVIDER)),
            None => {
                eprintln!("no cloud_provider is set, so `run` will need --cloud-provider");
                return Ok(());
            }
            Some("clusterapi" | "openshift") if file == CloudConfig::Here => {
                let kubeconfig = runtime.cloud_config.clone();
                cluster::check(&Runtime { kubeconfig, ..runtime.clone() })
                    .await
                    .map_err(refused)?;
            }
            Some(_) => {}
        }
        cloud::check(&config, file).await.map_err(refused)
    })
}

fn refused(cause: impl ToString) -> Error {
    Error::Usage(cause.to_string())
}

/// A pod's flags are often checked on another machine, which lacks even the file's directory.
fn forget_if_elsewhere(path: &mut Option<PathBuf>) -> bool {
    let is_elsewhere =
        |path: &mut PathBuf| path.is_absolute() && !path.parent().is_none_or(Path::exists);
    let Some(path) = path.take_if(is_elsewhere) else { return false };
    eprintln!("{} is not on this machine, so it was not checked", path.display());
    true
}
