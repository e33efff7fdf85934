//! Auto Scaling, EC2 and EKS, with what moto lacks: bounds, pending and failed launches, scale-in,
//! lifecycle hooks, short pages, permissions and throttling.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{fake_prices::PriceList, fake_queue::Queue, fake_types};
use crate::{
    contract::Fault,
    stub::{Reply, Request, Service, pairs},
};

pub const ZONE: &str = "eu-west-1a";

type Form = BTreeMap<String, String>;
type Hook = Box<dyn FnOnce(&mut Account) + Send>;

#[derive(Default)]
pub struct Account {
    pub groups: BTreeMap<String, Asg>,
    pub calls: Vec<String>,
    pub denied: Vec<&'static str>,
    /// Actions that are throttled, once for each entry.
    pub throttled: Vec<&'static str>,
    /// Runs just before an action is next carried out on the group `w`.
    pub hook: Option<(&'static str, Hook)>,
    /// Terminations take effect, and reads do not show them yet.
    pub lagging: bool,
    pub template_version: u32,
    /// More elements of the launch template's data.
    pub template_data: &'static str,
    /// The managed node groups of the cluster `blue`.
    pub nodegroups: BTreeMap<String, Value>,
    pub queue: Queue,
    pub retry_after: Option<&'static str>,
    pub price_list: PriceList,
    /// The one access key that is valid, if it is not `AKIDEXAMPLE`.
    pub key: Option<&'static str>,
    /// The only actions that the role may take, if it is limited.
    pub policy: Option<&'static [&'static str]>,
}

#[derive(Default)]
pub struct Asg {
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    /// Oldest first.
    pub instances: Vec<Instance>,
    pub tags: BTreeMap<String, String>,
    /// Why launches fail.
    pub failure: Option<&'static str>,
    /// More elements of its description.
    pub extra: &'static str,
    /// Beside `ZONE`.
    pub other_zone: Option<&'static str>,
    /// Of the launch template. Without it, the default one.
    pub version: Option<u32>,
    /// The name of a lifecycle hook that holds each terminated instance.
    pub terminate_hook: Option<&'static str>,
    /// The status of each instance refresh, newest first.
    pub refreshes: Vec<&'static str>,
    /// What `$Default` stood for when the account last settled.
    default_version: u32,
    /// Newest last.
    activities: Vec<(Timestamp, String)>,
    launched: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: String,
    pub stage: &'static str,
    pub protected: bool,
    /// The elements that say what it was launched from.
    pub origin: String,
}

impl Asg {
    pub fn tag(&mut self, key: &str, value: &str) -> &mut Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    pub fn live(&self) -> Vec<String> {
        let counted =
            self.instances.iter().filter(|one| ["Pending", "InService"].contains(&one.stage));
        counted.map(|instance| instance.id.clone()).collect()
    }

    pub fn log(&mut self, status: &str, message: &str) {
        self.log_at(Timestamp::now(), ZONE, status, message);
    }

    pub fn log_at(&mut self, time: Timestamp, zone: &str, status: &str, message: &str) {
        let details = json!({"Subnet ID": "subnet-1", "Availability Zone": zone});
        let activity = format!(
            "<member><StartTime>{time:.3}</StartTime><StatusCode>{status}</StatusCode>\
             <Description>Launching a new EC2 instance.</Description><Details>{details}</Details>\
             <StatusMessage>{message}</StatusMessage></member>"
        );
        self.activities.push((time, activity));
    }

    /// Adds pending instances up to the desired capacity.
    pub fn launch(&mut self, name: &str) {
        while self.live().len() < self.desired as usize {
            if let Some(message) = self.failure {
                return self.log("Failed", message);
            }
            self.launched += 1;
            let id = format!("i-{name}-{:04}", self.launched);
            let origin = origin("lt-1", self.version.unwrap_or(self.default_version), "m5.xlarge");
            self.instances.push(Instance { id, stage: "Pending", protected: false, origin });
            self.log("Successful", "");
        }
    }

    /// As AWS may, it picks the oldest that is not protected.
    fn scale_in(&mut self) {
        let excess = self.live().len().saturating_sub(self.desired as usize);
        let exposed = self.instances.iter_mut().filter(|one| !one.protected);
        let exposed = exposed.filter(|one| ["Pending", "InService"].contains(&one.stage));
        exposed.take(excess).for_each(|instance| instance.stage = "Terminating");
    }

    fn matches(&self, form: &Form) -> bool {
        (1..).map_while(|n| Some((n, form.get(&format!("Filters.member.{n}.Name"))?))).all(
            |(n, name)| {
                let value = &form[&format!("Filters.member.{n}.Values.member.1")];
                match name.strip_prefix("tag:") {
                    Some(key) => self.tags.get(key) == Some(value),
                    None => name == "tag-key" && self.tags.contains_key(value),
                }
            },
        )
    }

    fn xml(&self, name: &str) -> String {
        let Self { min, max, desired, extra, .. } = self;
        let instances = join(self.instances.iter().map(|Instance { id, stage, protected, origin }| {
            format!(
                "<member><InstanceId>{id}</InstanceId><AvailabilityZone>{ZONE}</AvailabilityZone>\
                 <LifecycleState>{stage}</LifecycleState>{origin}\
                 <ProtectedFromScaleIn>{protected}</ProtectedFromScaleIn></member>"
            )
        }));
        let tags = self.tags.iter();
        let tags =
            join(tags.map(|(k, v)| format!("<member><Key>{k}</Key><Value>{v}</Value><PropagateAtLaunch>true</PropagateAtLaunch></member>")));
        let zones = join(
            [ZONE]
                .into_iter()
                .chain(self.other_zone)
                .map(|zone| format!("<member>{zone}</member>")),
        );
        let version = join(self.version.iter().map(|n| format!("<Version>{n}</Version>")));
        format!(
            "<member><AutoScalingGroupName>{name}</AutoScalingGroupName><MinSize>{min}</MinSize>\
             <MaxSize>{max}</MaxSize><DesiredCapacity>{desired}</DesiredCapacity>\
             <AvailabilityZones>{zones}</AvailabilityZones>\
             <LaunchTemplate><LaunchTemplateId>lt-1</LaunchTemplateId>{version}</LaunchTemplate>\
             <Instances>{instances}</Instances><Tags>{tags}</Tags>{extra}</member>"
        )
    }
}

pub fn origin(template: &str, version: impl std::fmt::Display, instance_type: &str) -> String {
    format!(
        "<InstanceType>{instance_type}</InstanceType><LaunchTemplate>\
         <LaunchTemplateId>{template}</LaunchTemplateId><Version>{version}</Version></LaunchTemplate>"
    )
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect()
}

fn list<'a>(form: &'a Form, key: &str) -> Vec<&'a String> {
    (1..).map_while(|n| form.get(&format!("{key}.{n}"))).collect()
}

/// One page of at most `size` items, and the token of the next.
fn page(form: &Form, items: &[String], size: usize) -> (String, Option<usize>) {
    let start = form.get("NextToken").map_or(0, |token| token.parse().unwrap());
    let end = items.len().min(start + size);
    (items[start..end].concat(), (end < items.len()).then_some(end))
}

fn scaling_page(form: &Form, element: &str, items: &[String], size: usize) -> String {
    let (items, next) = page(form, items, size);
    let next = next.map(|next| format!("<NextToken>{next}</NextToken>")).unwrap_or_default();
    format!("<{element}>{items}</{element}>{next}")
}

fn ec2_page(form: &Form, element: &str, items: &[String]) -> String {
    let (items, next) = page(form, items, 1);
    let next = next.map(|next| next.to_string()).unwrap_or_default();
    format!("<{element}>{items}</{element}><nextToken>{next}</nextToken>")
}

impl Account {
    /// Adds a group of `size` instances in service, with bounds of 0 and 1,000.
    pub fn add(&mut self, name: &str, size: u32) -> &mut Asg {
        self.groups.insert(name.into(), Asg { max: 1000, desired: size, ..Asg::default() });
        self.settle();
        self.group(name)
    }

    pub fn group(&mut self, name: &str) -> &mut Asg {
        self.groups.get_mut(name).unwrap()
    }

    pub fn settle(&mut self) {
        for (name, asg) in &mut self.groups {
            asg.default_version = self.template_version;
            asg.scale_in();
            asg.launch(name);
            asg.instances.retain(|instance| instance.stage != "Terminating");
            let pending = asg.instances.iter_mut().filter(|instance| instance.stage == "Pending");
            pending.for_each(|instance| instance.stage = "InService");
        }
    }

    pub fn count(&self, action: &str) -> usize {
        self.calls.iter().filter(|call| *call == action).count()
    }

    /// The body of the result, or an error's code.
    fn scaling(&mut self, action: &str, form: &Form) -> Result<String, &'static str> {
        const INVALID: &str = "ValidationError";
        if action == "DescribeAutoScalingGroups" {
            let names = list(form, "AutoScalingGroupNames.member");
            let size: usize = form["MaxRecords"].parse().unwrap();
            if size > 100 || names.len() > size {
                return Err(INVALID);
            }
            let groups = self.groups.iter().filter(|(_, asg)| asg.matches(form));
            let groups = groups.filter(|(name, _)| names.is_empty() || names.contains(name));
            let groups: Vec<_> = groups.map(|(name, asg)| asg.xml(name)).collect();
            return Ok(scaling_page(form, "AutoScalingGroups", &groups, 60));
        }
        let asg = match form.get("InstanceId") {
            Some(id) => self.groups.values_mut().find(|g| g.instances.iter().any(|i| i.id == *id)),
            None => self.groups.get_mut(&form["AutoScalingGroupName"]),
        };
        let asg = asg.ok_or(INVALID)?;
        match action {
            "DescribeScalingActivities" => {
                let since = form.get("Filters.member.1.Name").map_or(Timestamp::MIN, |name| {
                    assert_eq!(name, "StartTimeLowerBound");
                    form["Filters.member.1.Values.member.1"].parse().unwrap()
                });
                let recent = asg.activities.iter().rev().filter(|(time, _)| *time >= since);
                let newest_first: Vec<_> = recent.map(|(_, xml)| xml.clone()).collect();
                return Ok(scaling_page(form, "Activities", &newest_first, 3));
            }
            "DescribeInstanceRefreshes" => {
                let refreshes = asg.refreshes.iter().map(|status| {
                    format!(
                        "<member><InstanceRefreshId>r-1</InstanceRefreshId><Status>{status}</Status></member>"
                    )
                });
                let refreshes: Vec<_> = refreshes.collect();
                return Ok(scaling_page(form, "InstanceRefreshes", &refreshes, 3));
            }
            "SetDesiredCapacity" => {
                let desired = form["DesiredCapacity"].parse().ok();
                asg.desired =
                    desired.filter(|size| (asg.min..=asg.max).contains(size)).ok_or(INVALID)?;
                asg.scale_in();
            }
            "SetInstanceProtection" => {
                let ids = list(form, "InstanceIds.member");
                assert!(ids.len() <= 50);
                for instance in asg.instances.iter_mut().filter(|one| ids.contains(&&one.id)) {
                    instance.protected = form["ProtectedFromScaleIn"] == "true";
                }
                asg.scale_in();
            }
            "TerminateInstanceInAutoScalingGroup" => {
                assert_eq!(form["ShouldDecrementDesiredCapacity"], "true");
                asg.desired =
                    asg.desired.checked_sub(1).filter(|size| *size >= asg.min).ok_or(INVALID)?;
                let instance = asg.instances.iter_mut().find(|one| one.id == form["InstanceId"]);
                if let Some(instance) = instance.filter(|_| !self.lagging) {
                    instance.stage = "Terminating";
                    if let Some(hook) = asg.terminate_hook {
                        instance.stage = "Terminating:Wait";
                        self.queue.announce_hook(&instance.id, hook);
                    }
                }
            }
            "CompleteLifecycleAction" => {
                assert_eq!(form["LifecycleActionResult"], "CONTINUE");
                let is_its_hook = asg.terminate_hook == Some(&form["LifecycleHookName"]);
                let mut waiting =
                    asg.instances.iter_mut().filter(|one| one.stage == "Terminating:Wait");
                let instance = waiting.find(|one| is_its_hook && one.id == form["InstanceId"]);
                instance.ok_or(INVALID)?.stage = "Terminating";
            }
            other => panic!("unexpected action {other}"),
        }
        Ok(String::new())
    }

    fn eks(&mut self, path: &str) -> Reply {
        const ACTION: &str = "DescribeNodegroup";
        self.calls.push(ACTION.into());
        let name = path.strip_prefix("/clusters/blue/node-groups/").unwrap();
        match self.nodegroups.get(name) {
            _ if self.denied.contains(&ACTION) => (403, json!({"message": "No"}).to_string()),
            Some(nodegroup) => (200, json!({"nodegroup": nodegroup}).to_string()),
            None => (404, json!({"message": "No node group found"}).to_string()),
        }
    }

    fn ec2(&self, action: &str, form: &Form) -> String {
        let types = list(form, "InstanceType").into_iter();
        match action {
            "DescribeLaunchTemplateVersions" => {
                let number = match form["LaunchTemplateVersion.1"].as_str() {
                    "$Default" => self.template_version,
                    number => number.parse().unwrap(),
                };
                let version = format!(
                    "<item><launchTemplateId>lt-1</launchTemplateId><versionNumber>{number}</versionNumber>\
                     <launchTemplateData><instanceType>m5.xlarge</instanceType>{}</launchTemplateData></item>",
                    self.template_data
                );
                ec2_page(form, "launchTemplateVersionSet", &[version])
            }
            "DescribeInstanceTypes" => {
                let described = types.map(|name| fake_types::describe(name));
                ec2_page(form, "instanceTypeSet", &described.collect::<Vec<_>>())
            }
            "DescribeInstanceTypeOfferings" => {
                let sales = ["c5.xlarge", "m5.metal", "x2idn.16xlarge"].map(|name| {
                    format!("<item><instanceType>{name}</instanceType><location>{ZONE}</location></item>")
                });
                ec2_page(form, "instanceTypeOfferingSet", &sales)
            }
            "DescribeSpotPriceHistory" => {
                let history =
                    [(ZONE, 2, "0.0700"), (ZONE, 1, "0.5000"), ("eu-west-1b", 2, "0.9000")];
                let quotes = types.flat_map(|name| {
                    history.map(|(zone, day, price)| {
                        format!(
                            "<item><instanceType>{name}</instanceType><spotPrice>{price}</spotPrice>\
                             <timestamp>2025-01-0{day}T00:00:00.000Z</timestamp>\
                             <availabilityZone>{zone}</availabilityZone></item>"
                        )
                    })
                });
                ec2_page(form, "spotPriceHistorySet", &quotes.collect::<Vec<_>>())
            }
            other => panic!("unexpected action {other}"),
        }
    }
}

fn error(is_ec2: bool, status: u16, code: &str) -> Reply {
    let error = format!("<Error><Code>{code}</Code><Message>No</Message></Error>");
    match is_ec2 {
        true => (status, format!("<Response><Errors>{error}</Errors></Response>")),
        false => (status, format!("<ErrorResponse>{error}</ErrorResponse>")),
    }
}

/// The SSO portal's `GetRoleCredentials`.
fn role_credentials(request: &Request) -> Reply {
    let query = pairs(request.uri.query().unwrap());
    assert_eq!((&*query["account_id"], &*query["role_name"]), ("111122223333", "ReadOnly"));
    assert_eq!(request.headers["x-amz-sso_bearer_token"], "dummy-bearer");
    let credentials = json!({
        "accessKeyId": "ASIASSO", "secretAccessKey": "dummy-secret", "sessionToken": "dummy-token",
        "expiration": Timestamp::now().as_millisecond() + 3_600_000,
    });
    (200, json!({"roleCredentials": credentials}).to_string())
}

impl Service for Account {
    fn retry_after(&self) -> Option<&'static str> {
        self.retry_after
    }

    fn is_write(request: &Request) -> bool {
        pairs(&request.body).get("Action").is_some_and(|action| !action.starts_with("Describe"))
    }

    fn answer(&mut self, request: &Request, fault: Option<Fault>) -> Reply {
        if request.uri.path() == "/federation/credentials" {
            return role_credentials(request);
        }
        let signature = request.headers["authorization"].to_str().unwrap();
        if !signature.contains(&format!("Credential={}/", self.key.unwrap_or("AKIDEXAMPLE"))) {
            assert!(self.key.is_some(), "{signature}");
            return error(false, 403, "InvalidClientTokenId");
        }
        let expect_signed_for =
            |service| assert!(signature.contains(&format!("/eu-west-1/{service}/")), "{signature}");
        if request.method == "GET" {
            expect_signed_for("eks");
            return self.eks(request.uri.path());
        }
        if let Some(target) = request.headers.get("x-amz-target") {
            if target == "AWSPriceListService.GetProducts" {
                assert!(signature.contains("/eu-central-1/pricing/"), "{signature}");
                assert_eq!(request.headers["content-type"], "application/x-amz-json-1.1");
                return self.price_list.answer(&request.body);
            }
            expect_signed_for("sqs");
            return self.queue.answer(target.to_str().unwrap(), &request.body);
        }
        let form = pairs(&request.body);
        let (action, is_ec2) = (form["Action"].as_str(), form["Version"] == "2016-11-15");
        expect_signed_for(if is_ec2 { "ec2" } else { "autoscaling" });
        self.calls.push(action.into());

        let once = self.throttled.iter().position(|own| *own == action);
        if once.map(|index| self.throttled.remove(index)).is_some()
            || fault == Some(Fault::Throttle)
        {
            let (status, code) =
                if is_ec2 { (503, "RequestLimitExceeded") } else { (400, "Throttling") };
            return error(is_ec2, status, code);
        }
        if self.denied.contains(&action) || self.policy.is_some_and(|own| !own.contains(&action)) {
            return error(
                is_ec2,
                403,
                if is_ec2 { "UnauthorizedOperation" } else { "AccessDenied" },
            );
        }
        let is_on_w = form.get("AutoScalingGroupName").is_some_and(|name| name == "w");
        if let Some((_, hook)) = self.hook.take_if(|(own, _)| *own == action && is_on_w) {
            hook(self);
        }
        let body = match (fault, is_ec2) {
            (Some(Fault::Garble), _) => Ok("<Nonsense/>".into()),
            (_, true) => Ok(self.ec2(action, &form)),
            (_, false) => self.scaling(action, &form),
        };
        match body {
            Ok(body) if is_ec2 => (200, format!("<{action}Response>{body}</{action}Response>")),
            Ok(body) => {
                let result = format!("<{action}Result>{body}</{action}Result>");
                (200, format!("<{action}Response>{result}</{action}Response>"))
            }
            Err(code) => error(is_ec2, 400, code),
        }
    }
}
