//! Credentials, the region and the endpoints, as the SDK and Cluster Autoscaler find them.

use std::{path::Path, sync::Arc};

use aws_config::{
    BehaviorVersion, Region, SdkConfig, identity::IdentityCache, retry::RetryConfig,
    timeout::TimeoutConfig,
};
use aws_credential_types::provider::{SharedCredentialsProvider, error::CredentialsError};
use aws_sdk_autoscaling::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_types::service_config::ServiceConfigKey;

use super::{
    credentials::{FreshChain, Keys},
    ec2::Ec2,
    eks::Eks,
    price_list::{PriceList, home_of},
    signing::{Endpoint, Signer},
};
use crate::{
    SetupError,
    common::with_causes,
    ini::Section,
    support::{Attempts, REQUEST_TIMEOUT, http_client, parse_endpoint, read_sections},
};

pub struct Clients {
    pub scaling: aws_sdk_autoscaling::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub ec2: Ec2,
    pub eks: Eks,
    pub price_list: Option<Arc<PriceList>>,
    pub keys: Keys,
    pub region: String,
    pub attempts: Attempts,
}

/// The standard chain: variables, profile files with SSO, web identity, the container and the instance.
pub async fn load_environment() -> SdkConfig {
    let sdk = aws_config::defaults(BehaviorVersion::latest()).load().await;
    let chain = SharedCredentialsProvider::new(FreshChain(sdk.region().cloned()));
    sdk.into_builder().credentials_provider(chain).build()
}

impl Clients {
    pub async fn new(sdk: SdkConfig, cloud_config: Option<&Path>) -> Result<Self, SetupError> {
        let file = read_sections(cloud_config, "ServiceOverride")?;
        let invalid = |message: &str| SetupError::Invalid(message.into());
        let region = sdk.region().ok_or_else(|| invalid("no AWS region: set AWS_REGION"))?.clone();
        let credentials = sdk.credentials_provider().ok_or_else(|| invalid(NO_CREDENTIALS))?;
        let keys = Keys::new(credentials);
        keys.get().await.map_err(credentials_error)?;

        let attempts = sdk.retry_config().map_or(Attempts::DEFAULT, |c| Attempts(c.max_attempts()));
        let timeout = sdk.timeout_config().and_then(TimeoutConfig::operation_timeout);
        let timeout = timeout.unwrap_or(REQUEST_TIMEOUT);
        // The SDK would repeat a termination whose reply was lost, and lower the target twice.
        let sdk = sdk.into_builder().retry_config(RetryConfig::disabled());
        let shared = SharedCredentialsProvider::new(keys.clone());
        let sdk =
            sdk.credentials_provider(shared).identity_cache(IdentityCache::no_cache()).build();
        let within = |limit| TimeoutConfig::builder().operation_timeout(limit).build();

        let mut scaling =
            aws_sdk_autoscaling::config::Builder::from(&sdk).timeout_config(within(timeout));
        if let Some((url, signing)) = overridden(&file, "autoscaling", &region)? {
            scaling = scaling.endpoint_url(url).region(signing);
        }
        let mut sqs = aws_sdk_sqs::config::Builder::from(&sdk)
            .timeout_config(within(timeout + super::queue::LONG_POLL));
        if let Some((url, signing)) = overridden(&file, "sqs", &region)? {
            sqs = sqs.endpoint_url(url).region(signing);
        }
        let signer = Arc::new(Signer::new(http_client(timeout)?, keys.clone()));
        let ec2 = endpoint("ec2", &file, &sdk, &region).await?;
        let eks = endpoint("eks", &file, &sdk, &region).await?;
        let price_list = pricing_endpoint(&file, &sdk, &region)?.map(|endpoint| {
            Arc::new(PriceList { signer: signer.clone(), endpoint, region: region.to_string() })
        });
        Ok(Self {
            price_list,
            keys,
            scaling: aws_sdk_autoscaling::Client::from_conf(scaling.build()),
            sqs: aws_sdk_sqs::Client::from_conf(sqs.build()),
            ec2: Ec2::new(signer.clone(), ec2, attempts),
            eks: Eks::new(signer, eks),
            region: region.to_string(),
            attempts,
        })
    }
}

const NO_CREDENTIALS: &str = "no AWS credentials: give the pod a role, or set \
    AWS_SHARED_CREDENTIALS_FILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

fn credentials_error(error: CredentialsError) -> SetupError {
    match error {
        CredentialsError::CredentialsNotLoaded(_) => SetupError::Invalid(NO_CREDENTIALS.into()),
        CredentialsError::InvalidConfiguration(_) => SetupError::Invalid(with_causes(&error)),
        _ => SetupError::Unreachable(with_causes(&error)),
    }
}

/// The URL and signing region that a `[ServiceOverride]` section gives a service.
fn overridden(
    sections: &[Section],
    service: &str,
    region: &Region,
) -> Result<Option<(String, Region)>, SetupError> {
    for section in sections {
        let get = |key: &str| {
            section.get(&key.to_lowercase()).map(String::as_str).filter(|value| !value.is_empty())
        };
        let need = |key: &str| {
            let missing = format!("--cloud-config: a [ServiceOverride] section has no {key}");
            get(key).ok_or(SetupError::Invalid(missing))
        };
        let own = need("Service")?;
        let own_region = need("Region")?;
        let url = need("URL")?;
        parse_endpoint("--cloud-config: the URL of a [ServiceOverride] section", url)?;
        if own.eq_ignore_ascii_case(service) && own_region == region.as_ref() {
            let signing = get("SigningRegion").unwrap_or(own_region);
            return Ok(Some((url.into(), Region::new(signing.to_owned()))));
        }
    }
    Ok(None)
}

async fn endpoint(
    service: &'static str,
    file: &[Section],
    sdk: &SdkConfig,
    region: &Region,
) -> Result<Endpoint, SetupError> {
    let (url, region) = match overridden(file, service, region)? {
        Some(found) => found,
        None => (usual_url(service, sdk, region).await?, region.clone()),
    };
    let url = parse_endpoint(&format!("the {} endpoint", service.to_uppercase()), &url)?;
    Ok(Endpoint { service, url, region })
}

/// `None` where there is none, or where calls are meant to stay off AWS's usual endpoints.
fn pricing_endpoint(
    file: &[Section],
    sdk: &SdkConfig,
    region: &Region,
) -> Result<Option<Endpoint>, SetupError> {
    let home = home_of(region.as_ref()).map(Region::from_static);
    let given = |service, id| {
        let by_sdk =
            configured_url(id, sdk).map(|url| (url, home.as_ref().unwrap_or(region).clone()));
        overridden(file, service, region).map(|found| found.or(by_sdk))
    };
    let is_diverted = sdk.use_fips() == Some(true)
        || given("autoscaling", "Auto Scaling")?.or(given("ec2", "EC2")?).is_some();
    let usual = home.clone().filter(|_| !is_diverted).map(|home| {
        let suffix = if home.as_ref().starts_with("cn-") { ".cn" } else { "" };
        (format!("https://api.pricing.{home}.amazonaws.com{suffix}"), home)
    });
    let Some((url, region)) = given("pricing", "Pricing")?.or(usual) else { return Ok(None) };
    let url = parse_endpoint("the Price List endpoint", &url)?;
    Ok(Some(Endpoint { service: "pricing", url, region }))
}

/// What the variables or the profile give the service that has this id in the SDK.
fn configured_url(id: &str, sdk: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id(id);
    let key = key.env("AWS_ENDPOINT_URL").profile("endpoint_url").build().ok();
    let own = sdk.service_config().zip(key).and_then(|(config, key)| config.load_config(key));
    own.or(sdk.endpoint_url().map(Into::into))
}

async fn usual_url(service: &str, sdk: &SdkConfig, region: &Region) -> Result<String, SetupError> {
    let id = service.to_uppercase();
    if let Some(url) = configured_url(&id, sdk) {
        return Ok(url);
    }
    // Their hosts follow Auto Scaling's in every partition, except for one name of EKS's.
    let invalid = |why: String| SetupError::Invalid(format!("no {id} endpoint in {region}: {why}"));
    let params = Params::builder()
        .region(region.to_string())
        .set_use_fips(sdk.use_fips())
        .set_use_dual_stack(sdk.use_dual_stack())
        .build()
        .map_err(|error| invalid(error.to_string()))?;
    let endpoint = DefaultResolver::new().resolve_endpoint(&params).await;
    let endpoint = endpoint.map_err(|error| invalid(error.to_string()))?;
    let url = endpoint.url().replacen("//autoscaling", &format!("//{service}"), 1);
    Ok(if url.ends_with(".amazonaws.com") {
        url.replacen("//eks-fips.", "//fips.eks.", 1)
    } else {
        url
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_come_from_the_partitions_endpoint_unless_others_are_overridden() {
        let own = "[ServiceOverride \"1\"]\nService=ec2\nRegion=eu-west-1\nURL=http://127.0.0.1:1";
        for (region, file, host) in [
            ("eu-west-1", "", Some("api.pricing.eu-central-1.amazonaws.com")),
            ("sa-east-1", "", Some("api.pricing.us-east-1.amazonaws.com")),
            ("cn-north-1", "", Some("api.pricing.cn-northwest-1.amazonaws.com.cn")),
            ("us-gov-west-1", "", None),
            ("eu-west-1", own, None),
        ] {
            let file = crate::ini::sections(file, "ServiceOverride").unwrap();
            let found =
                pricing_endpoint(&file, &SdkConfig::builder().build(), &Region::new(region));
            let url = found.unwrap().map(|endpoint| endpoint.url);
            assert_eq!(url.as_ref().and_then(url::Url::host_str), host, "{region}");
        }
    }

    #[tokio::test]
    async fn an_endpoint_follows_the_partition() {
        for (service, region, fips, url) in [
            ("ec2", "eu-west-1", false, "https://ec2.eu-west-1.amazonaws.com"),
            ("ec2", "cn-north-1", false, "https://ec2.cn-north-1.amazonaws.com.cn"),
            ("ec2", "us-east-1", true, "https://ec2-fips.us-east-1.amazonaws.com"),
            ("eks", "us-east-1", true, "https://fips.eks.us-east-1.amazonaws.com"),
            ("eks", "us-gov-west-1", true, "https://eks.us-gov-west-1.amazonaws.com"),
        ] {
            let sdk = SdkConfig::builder().use_fips(fips).build();
            assert_eq!(usual_url(service, &sdk, &Region::new(region)).await.unwrap(), url);
        }
    }
}
