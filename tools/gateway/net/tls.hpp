#pragma once

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <cstring>
#include <fstream>

#include "options.hpp"

/// Credentials from PEM files, for gRPC and for HTTP. gRPC says little of a bad file, and takes an
/// empty one for none, so OpenSSL reads each first.
namespace tensorhop::gateway {

inline std::shared_ptr<BIO> reader_of(const std::string& bytes) {
  return {BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())), BIO_free};
}

class PemFile {
 public:
  PemFile(const char* option, const std::string& path) : label_(text(option, " ", path)) {
    std::ifstream file(path, std::ios::binary);
    if (!file) refuse(Errc::not_found, "cannot read ", label_, ": ", std::strerror(errno), ".");
    bytes_ = text(file.rdbuf());
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }
  [[nodiscard]] const std::string& label() const { return label_; }

  [[nodiscard]] auto certificate() const {
    return read(PEM_read_bio_X509, X509_free,
                " holds no PEM certificate. `openssl x509 -inform der` converts a binary one.");
  }

  [[nodiscard]] auto key() const {
    return read(PEM_read_bio_PrivateKey, EVP_PKEY_free,
                " holds no PEM private key, or one with a password. `openssl pkey` converts it.");
  }

 private:
  template <class T>
  std::shared_ptr<T> read(T* (*parse)(BIO*, T**, pem_password_cb*, void*), void (*destroy)(T*),
                          const char* complaint) const {
    const auto no_password = [](char*, int, int, void*) { return -1; };
    std::shared_ptr<T> parsed(parse(reader_of(bytes_).get(), nullptr, no_password, nullptr),
                              destroy);
    if (!parsed) refuse(Errc::invalid_argument, label_, complaint);
    return parsed;
  }

  std::string label_, bytes_;
};

inline Pem read_pem_files(const Options& options) {
  Pem pem;
  if (!options.ca.empty()) {
    const PemFile ca("--ca", options.ca);
    static_cast<void>(ca.certificate());
    pem.authorities = ca.bytes();
  }
  if (options.cert.empty()) return pem;
  const PemFile cert("--cert", options.cert);
  const PemFile key("--key", options.key);
  const auto certificate = cert.certificate();
  if (X509_check_private_key(certificate.get(), key.key().get()) != 1) {
    refuse(Errc::invalid_argument, key.label(), " is not the key of the first certificate in ",
           cert.label(), ". Give a matching pair, with the authorities' certificates last.");
  }
  pem.chain = cert.bytes();
  pem.key = key.bytes();
  return pem;
}

inline std::shared_ptr<grpc::ServerCredentials> server_credentials(const Options& options) {
  if (!options.tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(
      options.ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                         : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = options.pem.authorities;
  tls.pem_key_cert_pairs.push_back({options.pem.key, options.pem.chain});
  return grpc::SslServerCredentials(tls);
}

inline std::shared_ptr<grpc::ChannelCredentials> channel_credentials(const Options& options) {
  const Pem& pem = options.pem;
  return options.tls ? grpc::SslCredentials({pem.authorities, pem.key, pem.chain})
                     : grpc::InsecureChannelCredentials();
}

using TlsContext = std::shared_ptr<SSL_CTX>;

/// The same rules for HTTP, on either side. Null without TLS.
inline TlsContext tls_context(const Options& options) {
  if (!options.tls) return nullptr;
  const TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* tls = context.get();
  const auto require = [](long result) {
    if (result == 1) return;
    const char* why = ERR_reason_error_string(ERR_get_error());
    refuse(Errc::invalid_argument, "OpenSSL refuses the certificates or the key: ",
           why != nullptr ? why : "it gives no reason", ". Make new ones.");
  };
  const auto each_certificate = [](const std::string& pem, auto visit) {
    const auto in = reader_of(pem);
    while (X509* one = PEM_read_bio_X509(in.get(), nullptr, nullptr, nullptr)) {
      visit(std::shared_ptr<X509>(one, X509_free).get());
    }
    ERR_clear_error();
  };
  require(tls != nullptr ? SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION) : 0);
  SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION);
  // Without a context for its sessions, a server that checks clients fails those that resume one.
  require(SSL_CTX_set_session_id_context(tls, reinterpret_cast<const unsigned char*>("hop"), 3));
  each_certificate(options.pem.chain, [&](X509* one) {
    require(SSL_CTX_get0_certificate(tls) == nullptr ? SSL_CTX_use_certificate(tls, one)
                                                     : SSL_CTX_add1_chain_cert(tls, one));
  });
  if (!options.pem.key.empty()) {
    const std::shared_ptr<EVP_PKEY> key(
        PEM_read_bio_PrivateKey(reader_of(options.pem.key).get(), nullptr, nullptr, nullptr),
        EVP_PKEY_free);
    require(SSL_CTX_use_PrivateKey(tls, key.get()));
  }
  each_certificate(options.pem.authorities, [&](X509* one) {
    require(X509_STORE_add_cert(SSL_CTX_get_cert_store(tls), one));
  });
  if (options.ca.empty() && options.exporting) return context;
  if (options.ca.empty()) require(SSL_CTX_set_default_verify_paths(tls));
  SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return context;
}

}  // namespace tensorhop::gateway
