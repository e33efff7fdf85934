//! The calls of Cluster Autoscaler's externalgrpc protocol.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tonic::Status;

use super::{
    GPU_LABEL, GROUP_LABEL, Generation, Group, Supply,
    fleet::{Fleet, Machine, Phase},
    group::SCHEME,
    provider_id,
    wire::Message,
};
use crate::objects::{fields, items, text};

type Answer = Result<Message, Status>;

/// The group that a request is about, or nothing.
pub fn subject(method: &str, request: &Message) -> String {
    match method {
        "NodeGroupIncreaseSize" | "NodeGroupDecreaseTargetSize" | "NodeGroupDeleteNodes" => {
            request.text_at(2)
        }
        "NodeGroupTargetSize"
        | "NodeGroupNodes"
        | "NodeGroupTemplateNodeInfo"
        | "NodeGroupGetOptions" => request.text_at(1),
        "PricingNodePrice" => {
            let labels = request.message_at(1).messages_at(3);
            let label = labels.iter().find(|label| label.text_at(1) == GROUP_LABEL);
            label.map(|label| label.text_at(2)).unwrap_or_default()
        }
        _ => String::new(),
    }
}

pub fn answer(fleet: &Arc<Fleet>, method: &str, request: &Message) -> Answer {
    let (reply, id) = (Message::default(), subject(method, request));
    let members = fleet.inventory().members(&id);
    let group = fleet.inventory().groups.get(&id).cloned();
    let group = group.ok_or_else(|| Status::unknown(format!("there is no group {id:?}")));
    let generation = fleet.options.generation;
    match method {
        "Refresh" | "Cleanup" => Ok(reply),
        "GPULabel" => Ok(reply.bytes(1, GPU_LABEL)),
        "NodeGroups" => Ok(reply.repeated(1, fleet.inventory().groups.values().map(summary))),
        "NodeGroupForNode" => {
            let (name, inventory) = (machine_name(&request.message_at(1)), fleet.inventory());
            let machine = inventory.machines.iter().find(|machine| machine.name == name);
            let group = machine.and_then(|machine| inventory.groups.get(&machine.group));
            Ok(reply.bytes(1, group.map(summary).unwrap_or_default()))
        }
        "NodeGroupTargetSize" => group.map(|_| reply.int(1, members.len() as i64)),
        "NodeGroupNodes" => group.map(|_| reply.repeated(1, members.iter().filter_map(instance))),
        "NodeGroupIncreaseSize" => increase(fleet, &group?, members.len(), request.int_at(1)),
        "NodeGroupDecreaseTargetSize" => decrease(fleet, &group?, &members, -request.int_at(1)),
        "NodeGroupDeleteNodes" => group.and_then(|_| delete(fleet, &members, request)),
        "NodeGroupTemplateNodeInfo" => template(&group?, generation),
        "NodeGroupGetOptions" => options(&group?, request.message_at(2), generation),
        "PricingNodePrice" if fleet.options.priced => {
            let seconds = |number| request.message_at(number).int_at(1) as f64;
            let period = seconds(generation.pick(3, 5)) - seconds(generation.pick(2, 4));
            Ok(reply.double(1, group?.price * period / 3600.0))
        }
        _ => Err(Status::unimplemented(method)),
    }
}

fn summary(group: &Group) -> Message {
    Message::default().bytes(1, &group.name).int(2, group.min).int(3, group.max)
}

fn machine_name(node: &Message) -> String {
    node.text_at(1).trim_start_matches(SCHEME).into()
}

fn instance(machine: &Machine) -> Option<Message> {
    let status = match machine.phase {
        Phase::Unnamed => return None,
        Phase::Running => Message::default().int(1, 1),
        Phase::Creating => Message::default().int(1, 2),
        Phase::Failed => {
            let error = Message::default().bytes(1, "QUOTA_EXCEEDED").bytes(2, "quota exceeded");
            Message::default().int(1, 2).bytes(2, error.int(3, 1))
        }
    };
    Some(Message::default().bytes(1, provider_id(&machine.name)).bytes(2, status))
}

fn increase(fleet: &Arc<Fleet>, group: &Group, size: usize, delta: i64) -> Answer {
    if delta <= 0 || size as i64 + delta > group.max.into() {
        return Err(Status::unknown(format!("size increase of {delta} is out of bounds")));
    }
    fleet.inventory().orders.push((group.name.clone(), delta as u32));
    if group.supply == Supply::Refused {
        return Err(Status::unknown("Quota 'CPUS' exceeded"));
    }
    fleet.launch(group, delta as u32);
    Ok(Message::default())
}

fn decrease(fleet: &Fleet, group: &Group, members: &[Machine], count: i64) -> Answer {
    if count <= 0 || count > members.len() as i64 {
        return Err(Status::unknown(format!("size decrease of {count} is out of bounds")));
    }
    fleet.shrink(&group.name, count as usize);
    Ok(Message::default())
}

fn delete(fleet: &Fleet, members: &[Machine], request: &Message) -> Answer {
    for name in request.messages_at(1).iter().map(machine_name) {
        let machine = members.iter().find(|machine| machine.name == name);
        fleet.remove(machine.ok_or_else(|| Status::unknown(format!("{name} is not a member")))?);
    }
    Ok(Message::default())
}

fn template(group: &Group, generation: Generation) -> Answer {
    if !group.has_template {
        return Err(Status::unimplemented("no template"));
    }
    // Real providers make up a new name for each answer.
    let node = group.node(&format!("template-{}", fastrand::u32(..)));
    let map = |object: &Value, value: fn(&str) -> Message| -> Vec<Message> {
        let entry = |(key, it)| Message::default().bytes(1, key).bytes(2, value(text(it)));
        fields(object).map(entry).collect()
    };
    let quantities = |list: &str| map(&node["status"][list], |it| Message::default().bytes(1, it));
    let taints = items(&node["spec"]["taints"]).iter().map(|taint| {
        let parts = (1..).zip(["key", "value", "effect"]);
        parts.fold(Message::default(), |it, (number, part)| it.bytes(number, text(&taint[part])))
    });
    let metadata = Message::default()
        .bytes(1, text(&node["metadata"]["name"]))
        .repeated(11, map(&node["metadata"]["labels"], |it| Message(it.into())));
    let status = Message::default()
        .repeated(1, quantities("capacity"))
        .repeated(2, quantities("allocatable"));
    let spec = Message::default().repeated(5, taints);
    let node = Message::default().bytes(1, metadata).bytes(2, spec).bytes(3, status);
    Ok(Message::default().bytes(generation.pick(1, 2), node))
}

fn options(group: &Group, defaults: Message, generation: Generation) -> Answer {
    let own = group.options.as_ref().ok_or_else(|| Status::unimplemented("no options"))?;
    let duration = |span: Duration| match generation {
        Generation::Old => Message::default().int(1, span.as_nanos() as i64),
        Generation::New => {
            Message::default().int(1, span.as_secs() as i64).int(2, span.subsec_nanos())
        }
    };
    let threshold = own.utilization_threshold.unwrap_or(f64::from_bits(defaults.int_at(1) as u64));
    let mut options = Message::default()
        .double(1, threshold)
        .double(2, f64::from_bits(defaults.int_at(2) as u64))
        .int(6, own.all_or_nothing)
        .int(7, defaults.int_at(7));
    let spans = [own.unneeded_time, None, own.provision_time];
    for (number, span) in (generation.pick(3, 8)..).zip(spans) {
        options = options.bytes(number, span.map_or_else(|| defaults.message_at(number), duration));
    }
    Ok(Message::default().bytes(1, options))
}
