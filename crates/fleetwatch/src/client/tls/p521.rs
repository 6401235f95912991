//! ECDSA on the curve P-521, which Go has and ring lacks.

use std::sync::Arc;

use p521::{
    SecretKey,
    ecdsa::{
        self, Signature, VerifyingKey,
        signature::{Signer as _, hazmat::PrehashVerifier},
    },
    pkcs8::{DecodePrivateKey, EncodePublicKey},
};
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
        SubjectPublicKeyInfoDer, alg_id,
    },
    sign::{Signer, SigningKey},
};
use sha2::{Digest, Sha256, Sha384, Sha512};

pub(super) const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;
/// An authority may sign a certificate with any of these hashes.
pub(super) const ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 3] =
    [&Verify::Sha256, &Verify::Sha384, &Verify::Sha512];

#[derive(Clone, Debug)]
struct Key(ecdsa::SigningKey);

pub(super) fn signing_key(der: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    let secret = match der {
        PrivateKeyDer::Sec1(key) => SecretKey::from_sec1_der(key.secret_sec1_der()).ok()?,
        other => SecretKey::from_pkcs8_der(other.secret_der()).ok()?,
    };
    Some(Arc::new(Key(secret.into())))
}

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered
            .contains(&SCHEME)
            .then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let public = p521::PublicKey::from(self.0.verifying_key());
        Some(public.to_public_key_der().ok()?.into_vec().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Signature = self
            .0
            .try_sign(message)
            .map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}

#[derive(Debug)]
pub(super) enum Verify {
    Sha256,
    Sha384,
    Sha512,
}

impl SignatureVerificationAlgorithm for Verify {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        // The hash is taken as a number, so zeros before a short one change nothing.
        let mut hash = [0; 64];
        match self {
            Self::Sha256 => hash[32..].copy_from_slice(&Sha256::digest(message)),
            Self::Sha384 => hash[16..].copy_from_slice(&Sha384::digest(message)),
            Self::Sha512 => hash.copy_from_slice(&Sha512::digest(message)),
        }
        let key = VerifyingKey::from_sec1_bytes(key).map_err(|_| InvalidSignature)?;
        let signature = Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        key.verify_prehash(&hash, &signature)
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self {
            Self::Sha256 => alg_id::ECDSA_SHA256,
            Self::Sha384 => alg_id::ECDSA_SHA384,
            Self::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_only_for_its_message_and_its_hash() {
        let key = Key(SecretKey::from_slice(&[1; 66]).unwrap().into());
        let public = p521::PublicKey::from(key.0.verifying_key()).to_sec1_bytes();
        let signature = Signer::sign(&key, b"a").unwrap();
        assert!(
            Verify::Sha512
                .verify_signature(&public, b"a", &signature)
                .is_ok()
        );
        assert!(
            Verify::Sha512
                .verify_signature(&public, b"b", &signature)
                .is_err()
        );
        assert!(
            Verify::Sha256
                .verify_signature(&public, b"a", &signature)
                .is_err()
        );
    }
}
