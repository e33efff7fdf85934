//! Runs a provider's own set-up with its credentials withheld. Each checks its flags before it
//! looks for those, and without them it has nothing to call.

use std::path::Path;

use plimsoll_config::Config;

use crate::{Environment, SetupError, clusterapi, externalgrpc, openstack, unknown_provider};

/// No file can have this path.
const WITHHELD: &str = "/dev/null/withheld";

/// Whether the file that `--cloud-config` names is on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudConfig {
    Here,
    Elsewhere,
}

/// Finds what [`connect`](crate::connect) would refuse before its first call.
pub async fn check(config: &Config, file: CloudConfig) -> Result<(), SetupError> {
    let environment = Environment::of_process();
    let mut config = config.clone();
    config.runtime.kubeconfig = Some(WITHHELD.into());
    config.runtime.kubernetes = None;
    if file == CloudConfig::Elsewhere {
        config.runtime.cloud_config = None;
    }
    let path = config.runtime.cloud_config.clone();
    let mut withheld = config.clone();
    withheld.runtime.cloud_config = Some(WITHHELD.into());

    let refusal = match config.runtime.cloud_provider.as_deref() {
        Some("externalgrpc") => externalgrpc::connect(&config).await.err(),
        Some("magnum") => {
            let refusal = openstack::connect_in(&environment, &withheld).await.err();
            refusal.filter(is_real).or_else(|| openstack_file(path.as_deref()?, &environment))
        }
        Some("clusterapi" | "openshift") => {
            clusterapi::connect_in(&environment, &withheld).await.err()
        }
        #[cfg(feature = "aws")]
        Some("aws") => aws(&config).await,
        #[cfg(feature = "gke")]
        Some("gke" | "gce") => {
            let credentials = || Err(SetupError::Invalid(WITHHELD.into()));
            crate::google::connect_with(&config, credentials, environment.timeout).await.err()
        }
        other => Some(unknown_provider(other)),
    };
    let needs_the_file = |refusal: &SetupError| {
        file == CloudConfig::Elsewhere && refusal.to_string().contains("--cloud-config")
    };
    refusal.filter(|refusal| is_real(refusal) && !needs_the_file(refusal)).map_or(Ok(()), Err)
}

fn is_real(refusal: &SetupError) -> bool {
    matches!(refusal, SetupError::Invalid(message) if !message.contains(WITHHELD))
}

fn openstack_file(path: &Path, environment: &Environment) -> Option<SetupError> {
    openstack::Session::from_files(Some(path.into()), environment).err().map(SetupError::Invalid)
}

#[cfg(feature = "aws")]
async fn aws(config: &Config) -> Option<SetupError> {
    use aws_config::{Region, SdkConfig};
    use aws_credential_types::{
        credential_fn::provide_credentials_fn,
        provider::{SharedCredentialsProvider, error::CredentialsError},
    };

    let none = provide_credentials_fn(|| async { Err(CredentialsError::provider_error(WITHHELD)) });
    let sdk = SdkConfig::builder()
        .region(Region::from_static("us-east-1"))
        .credentials_provider(SharedCredentialsProvider::new(none));
    let refusal = crate::aws::connect_with(config, sdk.build()).await.err().filter(is_real);
    // The provider looks at this only once it has credentials.
    let is_nameless =
        config.settings.policy.cluster_autoscaling.enabled && config.runtime.cluster_name.is_none();
    let nameless = SetupError::Invalid("creating groups on AWS needs --cluster-name".into());
    refusal.or(is_nameless.then_some(nameless))
}
