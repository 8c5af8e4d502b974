//! TLS for the connections that the drivers do not make: PostgreSQL's replication and MySQL's binlog.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use txtrail_runtime::{Error, Result};

/// Certificates and keys are in PEM.
pub struct Tls {
    pub checks_chain: bool,
    pub checks_name: bool,
    /// None: the system's.
    pub authorities: Option<Vec<u8>>,
    /// A client's certificate and key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub fn failed(error: impl std::fmt::Display) -> Error {
    Error::stop(format!("TLS: {error}")).help("check the ssl parameters in the url")
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(failed)
}

impl Tls {
    pub async fn upgrade<S: AsyncRead + AsyncWrite + Unpin>(&self, socket: S, host: &str) -> Result<TlsStream<S>> {
        let (provider, mut chain) = (Arc::new(aws_lc_rs::default_provider()), None);
        if self.checks_chain {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match &self.authorities {
                Some(pem) => certificates(pem)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            chain = Some(
                WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone())
                    .build()
                    .map_err(failed)?,
            );
        }
        let verifier =
            Verifier { chain, checks_name: self.checks_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(failed)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &self.identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key).map_err(failed)?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(failed)?
            }
            None => builder.with_no_client_auth(),
        };
        let name = ServerName::try_from(host.to_owned()).map_err(failed)?;
        TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => failed(error),
            _ => Error::transient(format!("TLS: {error}")),
        })
    }
}

#[derive(Debug)]
struct Verifier {
    /// None: any certificate will do.
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
            Some(Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ))) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict.unwrap_or(Ok(ServerCertVerified::assertion())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
