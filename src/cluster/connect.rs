//! Finds the API server and the credentials for it.

use std::{io::ErrorKind::NotFound, path::Path};

use futures::future::BoxFuture;
use http::header::{HeaderValue, USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use plimsoll_config::Runtime;

use super::credentials;

#[derive(Debug, thiserror::Error)]
#[error("cannot set up the Kubernetes client: {0}")]
pub struct ConnectError(String);

/// Makes no request, so an error means bad configuration.
pub fn connect(runtime: &Runtime) -> BoxFuture<'_, Result<Client, ConnectError>> {
    Box::pin(async move { Ok(credentials::renewing(new_client(runtime).await?, runtime)) })
}

/// Checks what the flags name. It seeks no other credentials, and runs no plug-in.
pub fn check(runtime: &Runtime) -> BoxFuture<'_, Result<(), ConnectError>> {
    Box::pin(async move {
        runtime.kubernetes.as_deref().filter(|url| !url.is_empty()).map(server_url).transpose()?;
        user_agent(runtime)?;
        match runtime.kubeconfig.as_deref().filter(|path| !path.as_os_str().is_empty()) {
            Some(file) => from_file(file).await.map(drop),
            None => Ok(()),
        }
    })
}

fn user_agent(runtime: &Runtime) -> Result<HeaderValue, ConnectError> {
    HeaderValue::from_str(&runtime.user_agent)
        .map_err(|_| ConnectError("--user-agent must be printable ASCII".into()))
}

pub(super) fn new_client(runtime: &Runtime) -> BoxFuture<'_, Result<Client, ConnectError>> {
    Box::pin(async move {
        let url = runtime.kubernetes.as_deref().filter(|url| !url.is_empty());
        let url = url.map(server_url).transpose()?;
        let file = runtime.kubeconfig.as_deref().filter(|path| !path.as_os_str().is_empty());
        let found = match file {
            Some(file) => Some(from_file(file).await?),
            None => ambient().await?,
        };
        let mut config = found.or_else(|| url.clone().map(Config::new)).ok_or_else(|| {
            ConnectError("this is not a pod and there is no kubeconfig: give --kubeconfig".into())
        })?;
        if let Some(url) = url {
            config.cluster_url = url;
        }
        config.headers.push((USER_AGENT, user_agent(runtime)?));
        // The library would repeat a refused eviction for minutes, and past the end of our lease.
        config.default_retry = false;
        // This runs any exec plug-in, and waits for it.
        let built =
            tokio::task::spawn_blocking(|| Client::try_from(config).map_err(Box::new)).await;
        built.map_err(|error| ConnectError(error.to_string()))?.map_err(|error| match *error {
            // These errors quote the proxy's URL, which may hold a password.
            kube::Error::ProxyProtocolDisabled { .. }
            | kube::Error::ProxyProtocolUnsupported { .. } => {
                ConnectError("HTTPS_PROXY or proxy-url must name an HTTP proxy".into())
            }
            // It may quote what a credential plug-in printed.
            kube::Error::Auth(_) => ConnectError("the kubeconfig gave no credentials".into()),
            error => ConnectError(error.to_string()),
        })
    })
}

fn server_url(url: &str) -> Result<http::Uri, ConnectError> {
    let parsed = url.parse::<http::Uri>().ok().filter(|url| url.scheme().is_some());
    parsed
        .ok_or_else(|| ConnectError("--kubernetes must be a URL such as https://host:6443".into()))
}

async fn from_file(path: &Path) -> Result<Config, ConnectError> {
    let failed = |error| ConnectError(format!("{}: {}", path.display(), describe(&error)));
    let file = Kubeconfig::read_from(path).map_err(failed)?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(failed)
}

/// The pod's service account, else the usual kubeconfig, if there is either.
async fn ambient() -> Result<Option<Config>, ConnectError> {
    if let Ok(config) = Config::incluster() {
        return Ok(Some(config));
    }
    match Config::from_kubeconfig(&KubeConfigOptions::default()).await {
        Ok(config) => Ok(Some(config)),
        Err(KubeconfigError::FindPath) => Ok(None),
        Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == NotFound => Ok(None),
        Err(error) => Err(ConnectError(describe(&error))),
    }
}

/// The YAML parser quotes the lines around a fault, and here those hold credentials.
fn describe(error: &KubeconfigError) -> String {
    let KubeconfigError::Parse(error) = error else { return error.to_string() };
    let place = error.location().map(|at| format!(" at line {}", at.line()));
    format!("not a valid kubeconfig{}", place.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_broken_kubeconfig_is_placed_but_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "users:\n- name: a\n  user: {token: hunter2, ]\n").unwrap();
        let runtime = Runtime { kubeconfig: Some(file.path().into()), ..Runtime::default() };
        let message = connect(&runtime).await.err().unwrap().to_string();
        assert!(message.ends_with("not a valid kubeconfig at line 3"), "{message}");
        assert!(!message.contains("hunter2"));
    }
}
