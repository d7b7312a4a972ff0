// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// What the targets share: live peers on a clock, a random generator and a
// store that start afresh for each input.

#ifndef HQRT_FUZZ_PEERS_H
#define HQRT_FUZZ_PEERS_H

#include <openssl/hqrt.h>
#include <openssl/ssl.h>

#include <deque>
#include <functional>

#include "bytes.h"

// Each target defines these. `Seeds` records honest runs, and checks that they
// end as they should.
std::vector<Bytes> Seeds();
void Run(Reader input);

inline constexpr uint64_t kStart = 1'800'000'000;
inline constexpr uint8_t kTicketKeyByte = 8;

// Reset makes the time `kStart`, makes every ticket unspent and rewinds the
// generator.
void Reset();
// SecretOf gives the secret that the store has under `id`, spent or not.
Bytes SecretOf(const Bytes &id);
void AdvanceMilliseconds(uint64_t milliseconds);
uint64_t Now();

// Rule H1, for the groups that the targets use.
bool IsHybrid(uint16_t group);
bool IsPostQuantum(uint16_t group);

SSL_HQRT_CONFIG DefaultConfig();
SSL_HQRT_TICKET_INFO InfoOf(const SSL_SESSION *session);
Bytes Encode(const SSL_SESSION *session);
bssl::UniquePtr<SSL_SESSION> Decode(const Bytes &session);

enum class Transport { kTLS, kDTLS };
enum class Role { kClient, kServer };

class Peer {
 public:
  // Without `config`, HQRT is never set.
  Peer(Transport transport, Role role,
       const std::optional<SSL_HQRT_CONFIG> &config = DefaultConfig());
  Peer(const Peer &) = delete;

  SSL *ssl() const { return ssl_.get(); }
  SSL_HQRT_STATUS Status() const;
  bool Finished() const { return !SSL_in_init(ssl()); }
  const Message *Sent(Message::Type type, size_t index = 0) const;
  const Message *LastSent(Message::Type type) const;

  // Step goes as far as `inbox` lets it, and returns the data that it read.
  std::vector<Bytes> Step();
  // SendTo moves `outbox` to `other`.
  void SendTo(Peer *other);

  std::deque<Bytes> inbox, outbox;
  bool failed = false;
  std::vector<bssl::UniquePtr<SSL_SESSION>> tickets;
  // Over TLS, `edit` alters a message before its sender hashes or encrypts it,
  // so the handshake can go on. `sent` has the result.
  std::function<void(Message *)> edit;
  std::vector<Message> sent;

 private:
  bssl::UniquePtr<SSL> ssl_;
};

// RunConnection runs a TLS or DTLS connection to its end, the tickets included.
void RunConnection(Peer *client, Peer *server);

#endif  // HQRT_FUZZ_PEERS_H
