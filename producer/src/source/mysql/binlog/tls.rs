//! TLS for the binlog connection, with the settings that the driver's connections have.

use std::sync::Arc;

use mysql_async::SslOpts;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;
use txtrail_runtime::{Error, Result};

use super::wire::{Socket, broken};

fn failed(error: impl std::fmt::Display) -> Error {
    Error::stop(format!("TLS: {error}")).help("check ssl-mode, ssl-ca, ssl-cert and ssl-key in the url")
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(failed)
}

pub async fn upgrade(socket: Box<dyn Socket>, host: &str, settings: &SslOpts) -> Result<Box<dyn Socket>> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let mut chain = None;
    if !settings.accept_invalid_certs() {
        let mut roots = RootCertStore::empty();
        for file in settings.root_certs() {
            roots.add_parsable_certificates(certificates(&file.read().await.map_err(failed)?)?);
        }
        if !settings.disable_built_in_roots() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone());
        chain = Some(verifier.build().map_err(failed)?);
    }
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { chain, checks_name: !settings.skip_domain_validation(), algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(failed)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match settings.client_identity() {
        Some(identity) => {
            let chain = certificates(&identity.cert_chain().read().await.map_err(failed)?)?;
            let key = PrivateKeyDer::from_pem_slice(&identity.priv_key().read().await.map_err(failed)?);
            builder.with_client_auth_cert(chain, key.map_err(failed)?).map_err(failed)?
        }
        None => builder.with_no_client_auth(),
    };
    let name = ServerName::try_from(host.to_owned()).map_err(failed)?;
    match TlsConnector::from(Arc::new(config)).connect(name, socket).await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => Err(failed(error)),
        Err(error) => Err(broken(error)),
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
