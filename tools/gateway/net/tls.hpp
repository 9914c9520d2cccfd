#pragma once

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <cstring>
#include <fstream>

#include "options.hpp"

/// Credentials from PEM files. gRPC says little of a bad file, and takes an empty one for none, so
/// OpenSSL reads each first.
namespace tensorhop::gateway {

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
    const std::shared_ptr<BIO> in(BIO_new_mem_buf(bytes_.data(), static_cast<int>(bytes_.size())),
                                  BIO_free);
    const auto no_password = [](char*, int, int, void*) { return -1; };
    std::shared_ptr<T> parsed(parse(in.get(), nullptr, no_password, nullptr), destroy);
    if (!parsed) refuse(Errc::invalid_argument, label_, complaint);
    return parsed;
  }

  std::string label_, bytes_;
};

inline grpc::SslCredentialsOptions read_pem_files(const Options& options) {
  grpc::SslCredentialsOptions pem;
  if (!options.ca.empty()) {
    const PemFile ca("--ca", options.ca);
    static_cast<void>(ca.certificate());
    pem.pem_root_certs = ca.bytes();
  }
  if (options.cert.empty()) return pem;
  const PemFile cert("--cert", options.cert);
  const PemFile key("--key", options.key);
  const auto certificate = cert.certificate();
  if (X509_check_private_key(certificate.get(), key.key().get()) != 1) {
    refuse(Errc::invalid_argument, key.label(), " is not the key of the first certificate in ",
           cert.label(), ". Give a matching pair, with the authorities' certificates last.");
  }
  pem.pem_cert_chain = cert.bytes();
  pem.pem_private_key = key.bytes();
  return pem;
}

inline std::shared_ptr<grpc::ServerCredentials> server_credentials(const Options& options) {
  if (!options.tls) return grpc::InsecureServerCredentials();
  const grpc::SslCredentialsOptions pem = read_pem_files(options);
  grpc::SslServerCredentialsOptions tls(
      options.ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                         : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = pem.pem_root_certs;
  tls.pem_key_cert_pairs.push_back({pem.pem_private_key, pem.pem_cert_chain});
  return grpc::SslServerCredentials(tls);
}

inline std::shared_ptr<grpc::ChannelCredentials> channel_credentials(const Options& options) {
  return options.tls ? grpc::SslCredentials(read_pem_files(options))
                     : grpc::InsecureChannelCredentials();
}

}  // namespace tensorhop::gateway
