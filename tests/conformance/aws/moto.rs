//! A moto server, and the calls that set up and inspect its account.

use std::{process::Command, sync::Arc, time::Duration};

use plimsoll::{cloud::Provider, config::Config};
use serde_json::json;
use testbed::{Process, until_async};

pub struct Moto {
    pub url: String,
    http: reqwest::Client,
    _process: Process,
}

/// The text of each `element` in a reply.
pub fn texts(xml: &str, element: &str) -> Vec<String> {
    let opened = format!("<{element}>");
    xml.split(&opened).skip(1).map(|rest| rest[..rest.find('<').unwrap()].into()).collect()
}

impl Moto {
    pub async fn start() -> Option<Self> {
        if !testbed::require(&["moto_server"]) {
            return None;
        }
        let port = testbed::port().to_string();
        let mut command = Command::new("moto_server");
        command.args(["-H", "127.0.0.1", "-p", &port]).env_clear();
        command.env("PATH", std::env::var_os("PATH")?).env("AWS_EC2_METADATA_DISABLED", "true");
        // Loading its stock images takes seconds.
        command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let moto = Self {
            url: format!("http://127.0.0.1:{port}"),
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            _process: Process::spawn("moto", &mut command),
        };
        let page = format!("{}/moto-api/", moto.url);
        until_async("moto to listen", async || moto.http.get(&page).send().await.is_ok()).await;
        Some(moto)
    }

    pub async fn provider(&self, config: &Config) -> Arc<dyn Provider> {
        super::connect(&self.url, config, Duration::from_secs(100)).await.unwrap()
    }

    /// Parameters are `key=value`, separated by white space.
    pub async fn call(&self, service: &str, action: &str, parameters: &str) -> String {
        let pairs = parameters.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        self.send(service, pairs.chain([("Action", action)]).collect()).await
    }

    async fn send(&self, service: &str, form: Vec<(&str, &str)>) -> String {
        // moto picks the service and the region by the signature, which it does not check.
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20250101/eu-west-1/{service}/aws4_request, \
             SignedHeaders=host, Signature=0"
        );
        let request = self.http.post(&self.url).header("authorization", signature).form(&form);
        let response = request.send().await.unwrap();
        let (status, body) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{form:?}: {body}");
        body
    }

    pub async fn add_template(&self, name: &str, instance_type: &str, more: &str) {
        let parameters = format!(
            "LaunchTemplateName={name} LaunchTemplateData.ImageId=ami-12345678 \
             LaunchTemplateData.InstanceType={instance_type} {more}"
        );
        self.call("ec2", "CreateLaunchTemplate", &parameters).await;
    }

    /// An empty group with the tag `ours`. Its zone is `eu-west-1a`, unless `more` names subnets.
    pub async fn add_group(&self, name: &str, more: &str) {
        let zone =
            if more.contains("VPCZone") { "" } else { "AvailabilityZones.member.1=eu-west-1a" };
        let parameters = format!(
            "AutoScalingGroupName={name} MinSize=0 MaxSize=9 DesiredCapacity=0 {zone} \
             Tags.member.1.Key=ours Tags.member.1.Value=yes {more}"
        );
        self.call("autoscaling", "CreateAutoScalingGroup", &parameters).await;
    }

    pub async fn describe(&self, group: &str) -> String {
        let name = format!("AutoScalingGroupNames.member.1={group}");
        self.call("autoscaling", "DescribeAutoScalingGroups", &name).await
    }

    pub async fn instances(&self, group: &str) -> Vec<String> {
        texts(&self.describe(group).await, "InstanceId")
    }

    pub async fn add_queue(&self) -> String {
        let reply = self.call("sqs", "CreateQueue", "QueueName=events").await;
        texts(&reply, "QueueUrl").remove(0)
    }

    pub async fn post(&self, queue: &str, body: &str) {
        let form = vec![("Action", "SendMessage"), ("QueueUrl", queue), ("MessageBody", body)];
        self.send("sqs", form).await;
    }

    pub async fn announce(&self, queue: &str, kind: &str, instance: &str) {
        let event =
            json!({"source": "aws.ec2", "detail-type": kind, "detail": {"instance-id": instance}});
        self.post(queue, &event.to_string()).await;
    }

    /// Messages that are waiting, or received and not deleted.
    pub async fn backlog(&self, queue: &str) -> u32 {
        let parameters = format!(
            "QueueUrl={queue} AttributeName.1=ApproximateNumberOfMessages \
             AttributeName.2=ApproximateNumberOfMessagesNotVisible"
        );
        let counts = texts(&self.call("sqs", "GetQueueAttributes", &parameters).await, "Value");
        assert_eq!(counts.len(), 2);
        counts.iter().map(|count| count.parse::<u32>().unwrap()).sum()
    }
}
