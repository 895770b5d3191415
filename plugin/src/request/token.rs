//! The JSON Web Token (JWT) with which a request has been authenticated.

use serde_json::Value;

/// The contents of a token whose signature and times the proxy has verified.
///
/// Variables such as `$jwt_claim_sub` read only this value, and never the request's headers. So no claim of an
/// unverified token can become a tenant or a label.
#[derive(Debug)]
pub struct VerifiedToken {
    /// The token's header, as a JSON object.
    pub header: Value,
    /// The token's claims, as a JSON object.
    pub claims: Value,
}
