//! The gRPC protocols: the agents', KEDA's and the kubelet's.

use protox::prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::surface::Surface;
use crate::manifests::{files, in_project};

/// One property, such as `repeated uint64 = 2`, because no part of it may change.
fn declaration(field: &FieldDescriptor) -> String {
    let kind = match field.kind() {
        Kind::Message(message) => message.name().into(),
        Kind::Enum(enumeration) => enumeration.name().into(),
        scalar => format!("{scalar:?}"),
    };
    let label = match field.containing_oneof() {
        _ if field.is_list() || field.is_map() => "repeated ".into(),
        _ if field.field_descriptor_proto().proto3_optional() => "optional ".into(),
        Some(oneof) => format!("oneof {}: ", oneof.name()),
        None => String::new(),
    };
    format!("{label}{kind} = {}", field.number())
}

fn parameter(message: &MessageDescriptor, is_stream: bool) -> String {
    format!("({}{})", if is_stream { "stream " } else { "" }, message.name())
}

#[test]
fn every_message_field_enum_value_and_rpc_is_kept() {
    let mut compiler = protox::Compiler::new([in_project("proto")]).unwrap();
    let protocols = compiler.open_files(files("proto")).unwrap().descriptor_pool();

    let mut today = Surface::default();
    for message in protocols.all_messages() {
        today.add(message.full_name().into(), []);
        for field in message.fields() {
            today.add(field.full_name().into(), [declaration(&field)]);
        }
    }
    for enumeration in protocols.all_enums() {
        for value in enumeration.values() {
            today.add(format!("{}.{}", enumeration.full_name(), value.name()), [value.number().to_string()]);
        }
    }
    for service in protocols.services() {
        for rpc in service.methods() {
            let request = parameter(&rpc.input(), rpc.is_client_streaming());
            let response = parameter(&rpc.output(), rpc.is_server_streaming());
            today.add(rpc.full_name().into(), [format!("rpc {request} returns {response}")]);
        }
    }
    today.keeps("protocols.txt").unwrap();
}
