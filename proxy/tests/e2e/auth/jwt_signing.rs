//! Making keys and JSON Web Tokens.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::rsa::{Padding, Rsa};
use openssl::sign::{RsaPssSaltlen, Signer};
use serde_json::{Value, json};

/// A key that signs tokens.
pub struct Issuer {
    key: PKey<Private>,
    /// The JSON Web Key that verifies them.
    pub jwk: Value,
}

pub fn base64url(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Issuer {
    pub fn with_secret(secret: &str) -> Issuer {
        Issuer {
            key: PKey::hmac(secret.as_bytes()).unwrap(),
            jwk: json!({ "kty": "oct", "k": base64url(secret) }),
        }
    }

    pub fn rsa() -> Issuer {
        let key = Rsa::generate(2048).unwrap();
        // The modulus gets a zero in front, as some issuers write it.
        let modulus = key.n().to_vec_padded(257).unwrap();
        let jwk = json!({ "kty": "RSA", "n": base64url(modulus), "e": base64url(key.e().to_vec()) });
        Issuer { key: PKey::from_rsa(key).unwrap(), jwk }
    }

    /// `bits` is 256, 384 or 521.
    pub fn ecdsa(bits: i32) -> Issuer {
        let curve = match bits {
            256 => Nid::X9_62_PRIME256V1,
            384 => Nid::SECP384R1,
            _ => Nid::SECP521R1,
        };
        let group = EcGroup::from_curve_name(curve).unwrap();
        let key = EcKey::generate(&group).unwrap();
        let [mut x, mut y] = [(); 2].map(|()| BigNum::new().unwrap());
        key.public_key()
            .affine_coordinates(&group, &mut x, &mut y, &mut BigNumContext::new().unwrap())
            .unwrap();
        let [x, y] = [x, y].map(|number| base64url(number.to_vec_padded((bits + 7) / 8).unwrap()));
        let jwk = json!({ "kty": "EC", "crv": format!("P-{bits}"), "x": x, "y": y });
        Issuer { key: PKey::from_ec_key(key).unwrap(), jwk }
    }

    pub fn ed25519() -> Issuer {
        Issuer::eddsa("Ed25519", PKey::generate_ed25519().unwrap())
    }

    pub fn ed448() -> Issuer {
        Issuer::eddsa("Ed448", PKey::generate_ed448().unwrap())
    }

    fn eddsa(curve: &str, key: PKey<Private>) -> Issuer {
        let jwk = json!({ "kty": "OKP", "crv": curve, "x": base64url(key.raw_public_key().unwrap()) });
        Issuer { key, jwk }
    }

    /// Returns a token with `claims`, signed by an `algorithm` such as `RS256`.
    pub fn sign(&self, algorithm: &str, claims: &Value) -> String {
        let header = json!({ "alg": algorithm, "typ": "JWT", "app": { "version": 2 } });
        let message = format!("{}.{}", base64url(header.to_string()), base64url(claims.to_string()));
        let (family, bits) = algorithm.split_at(2);
        let mut signer = match MessageDigest::from_name(&format!("SHA{bits}")) {
            Some(digest) => Signer::new(digest, &self.key).unwrap(),
            None => Signer::new_without_digest(&self.key).unwrap(),
        };
        if family == "PS" {
            signer.set_rsa_padding(Padding::PKCS1_PSS).unwrap();
            signer.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH).unwrap();
        }
        let mut signature = signer.sign_oneshot_to_vec(message.as_bytes()).unwrap();
        if family == "ES" {
            // A token has the two numbers side by side, and OpenSSL gives them in DER.
            let numbers = EcdsaSig::from_der(&signature).unwrap();
            let length = self.key.bits().div_ceil(8) as i32;
            signature =
                [numbers.r(), numbers.s()].map(|number| number.to_vec_padded(length).unwrap()).concat();
        }
        format!("{message}.{}", base64url(signature))
    }
}

/// Returns the text of a key file for `issuers`.
pub fn key_set(issuers: &[&Issuer]) -> String {
    let keys: Vec<&Value> = issuers.iter().map(|issuer| &issuer.jwk).collect();
    json!({ "keys": keys }).to_string()
}
