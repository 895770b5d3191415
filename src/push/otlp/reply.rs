//! Reads the bodies of an OTLP receiver's replies.

use prost::Message;

/// The message `ExportMetricsServiceResponse`, which is the body of a success.
#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

/// What a receiver says about a request that it has accepted.
#[derive(Message)]
pub(in crate::push) struct PartialSuccess {
    /// How many data points the receiver has nevertheless rejected.
    #[prost(int64, tag = "1")]
    pub(in crate::push) rejected_points: i64,
    /// Why it has rejected them. If it has rejected none, this is a warning, or is empty.
    #[prost(string, tag = "2")]
    pub(in crate::push) message: String,
}

/// The message `google.rpc.Status`, which is the body of a refusal.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

/// Reads the body of a success. A body that is not protobuf counts as a full success, as the status says.
pub(in crate::push) fn partial_success(body: &[u8]) -> PartialSuccess {
    let response = ExportResponse::decode(body).unwrap_or_default();
    response.partial_success.unwrap_or_default()
}

/// Returns the reason in the body of a refusal. A proxy in front of the receiver answers in plain text, so a body
/// that has no protobuf message is returned as it is.
pub(in crate::push) fn reason_of_refusal(body: Vec<u8>) -> Vec<u8> {
    match Status::decode(body.as_slice()) {
        Ok(Status { message }) if !message.is_empty() => message.into_bytes(),
        _ => body,
    }
}
