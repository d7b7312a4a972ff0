// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// Fuzzes the `hqrt` extension in every message, with the key shares and groups
// that H11 reads beside it. An input is the settings of two live peers, and
// then edits to what they send. What each accepts is held against H2 to H14.

#include "peers.h"

namespace {

constexpr const char *kGroupLists[] = {
    "X25519MLKEM768:X25519", "X25519", "MLKEM768:X25519",
    "X25519:SecP256r1MLKEM768:X25519MLKEM768", "SecP384r1MLKEM1024:P-256"};
constexpr uint16_t kHops[] = {32, 1, 0};
constexpr uint64_t kTicketAges[] = {0, 8 * 3600 - 1, 8 * 3600};
constexpr uint64_t kDelays[] = {0, 9, 10, 11};
constexpr uint16_t kEditable[] = {
    TLSEXT_TYPE_hqrt, TLSEXT_TYPE_key_share, TLSEXT_TYPE_supported_groups,
    TLSEXT_TYPE_early_data, TLSEXT_TYPE_pre_shared_key};
constexpr Message::Type kMessages[] = {
    Message::kClientHello, Message::kServerHello, Message::kNewSessionTicket,
    Message::kEncryptedExtensions};
constexpr size_t kMaxEdits = 12, kMaxBody = 4096;

struct Settings {
  explicit Settings(Reader *input) {
    const unsigned policy = input->Number() % 5;
    groups = input->OneOf(kGroupLists);
    SSL_HQRT_CONFIG chosen = DefaultConfig();
    chosen.compact_hops = input->OneOf(kHops);
    chosen.kem_tickets = (4 + input->Number()) % 5;
    if (policy < 4) {
      chosen.policy = static_cast<ssl_hqrt_policy_t>(policy);
      config = chosen;
    }
  }

  std::optional<SSL_HQRT_CONFIG> config;
  const char *groups;
};

struct Edit {
  explicit Edit(Reader *input)
      : type(input->OneOf(kMessages)), index(input->Number() % 2) {
    code = input->OneOf(kEditable);
    if (type == Message::kNewSessionTicket) {
      code = TLSEXT_TYPE_hqrt;  // The others are upstream's there.
    }
    if (input->Number() % 4 != 3) {
      body = input->Take(std::min<size_t>(input->Number(2), kMaxBody));
    }
  }

  Message::Type type;
  size_t index;
  uint16_t code;
  std::optional<Bytes> body;
};

// No ticket, then one of each origin. The classical one allows early data.
const Bytes &ChooseTicket(Reader *input) {
  const auto issue = [](ssl_hqrt_policy_t policy, const char *groups) {
    SSL_HQRT_CONFIG config = DefaultConfig();
    config.policy = policy;
    config.classical_early_data = 1;
    Peer client(Transport::kTLS, Role::kClient);
    Peer server(Transport::kTLS, Role::kServer, config);
    SSL_set1_groups_list(server.ssl(), groups);
    RunConnection(&client, &server);
    return Encode(client.tickets.at(0).get());
  };
  static const Bytes tickets[] = {
      {},
      issue(ssl_hqrt_policy_prefer, "X25519MLKEM768"),
      issue(ssl_hqrt_policy_off, "X25519MLKEM768"),
      issue(ssl_hqrt_policy_prefer, "X25519")};
  return input->OneOf(tickets);
}

bool SharesOnlyX25519(const Message &hello) {
  const Entries shares = ReadEntries(
      Reader(hello.Get(TLSEXT_TYPE_key_share).value_or(Bytes())).Field());
  return std::all_of(shares.begin(), shares.end(), [](const auto &share) {
    const bool is_grease = share.first % 0x1010 == 0x0a0a;  // RFC 8701
    return is_grease || share.first == SSL_GROUP_X25519;
  });
}

struct Connection {
  explicit Connection(Reader input)
      : client_settings(&input),
        server_settings(&input),
        client(Transport::kTLS, Role::kClient, client_settings.config),
        server(Transport::kTLS, Role::kServer, server_settings.config) {
    SSL_set1_groups_list(client.ssl(), client_settings.groups);
    SSL_set1_groups_list(server.ssl(), server_settings.groups);
    if (const auto session = Decode(ChooseTicket(&input))) {
      ticket = InfoOf(session.get());
      SSL_set_session(client.ssl(), session.get());
    }
    AdvanceMilliseconds(1000 * input.OneOf(kTicketAges));
    hello_delay = input.OneOf(kDelays);
    ticket_delay = input.OneOf(kDelays);
    while (!input.empty() && edits.size() < kMaxEdits) {
      edits.emplace_back(&input);
    }
    client.edit = [this](Message *message) { Apply(client, message); };
    server.edit = [this](Message *message) { Apply(server, message); };
  }

  void Apply(const Peer &sender, Message *message) const {
    for (const Edit &edit : edits) {
      const bool is_due =
          !sender.Sent(edit.type, edit.index) &&
          (edit.index == 0 || sender.Sent(edit.type, edit.index - 1));
      if (edit.type == message->type && is_due) {
        message->Set(edit.code, edit.body);
      }
    }
  }

  void Play() {
    client.Step();
    AdvanceMilliseconds(1000 * hello_delay);
    for (int round = 0; round < 2 && !client.Finished(); round++) {
      client.SendTo(&server);
      server.Step();
      server.SendTo(&client);
      client.Step();
    }
    // After early data, tickets come with the server's Finished.
    if (SSL_early_data_accepted(server.ssl())) {
      ticket_delay = 0;
    }
    AdvanceMilliseconds(1000 * ticket_delay);
    RunConnection(&client, &server);
  }

  // H7, H8, H9 and H12, which are alike on both sides.
  void CheckOutcome(const Peer &peer, const SSL_HQRT_CONFIG &config) const {
    const ssl_hqrt_mode_t mode = peer.Status().mode;
    const uint16_t group = SSL_get_group_id(peer.ssl());
    const bool resumed = SSL_session_reused(peer.ssl());
    if (mode == ssl_hqrt_mode_none) {
      REQUIRE(config.policy != ssl_hqrt_policy_require);
      REQUIRE(config.policy < ssl_hqrt_policy_require_pq ||
              IsPostQuantum(group));
      REQUIRE(!resumed || ticket.origin != ssl_hqrt_origin_hqrt);
    } else {
      REQUIRE(config.policy != ssl_hqrt_policy_off);
      REQUIRE(!resumed || ticket.origin != ssl_hqrt_origin_classical);
    }
    REQUIRE(mode != ssl_hqrt_mode_kem || IsHybrid(group));
    if (mode == ssl_hqrt_mode_inherit) {
      REQUIRE(resumed && ticket.origin == ssl_hqrt_origin_hqrt);
      REQUIRE(group == SSL_GROUP_X25519 && config.compact_hops > 0);
    }
    if (SSL_early_data_accepted(peer.ssl())) {
      REQUIRE(resumed && ticket.origin != ssl_hqrt_origin_classical);
    }
  }

  void CheckServer(const SSL_HQRT_CONFIG &config) const {
    CheckOutcome(server, config);
    const Message &hello = *client.Sent(Message::kClientHello);
    const ssl_hqrt_mode_t mode = server.Status().mode;
    REQUIRE(mode == ssl_hqrt_mode_none || hello.Get(TLSEXT_TYPE_hqrt));
    if (mode == ssl_hqrt_mode_inherit) {
      REQUIRE(SharesOnlyX25519(hello));
      REQUIRE(Now() - ticket_delay < ticket.compact_deadline);
    }
  }

  void CheckClient(const SSL_HQRT_CONFIG &config) const {
    CheckOutcome(client, config);
    const SSL_HQRT_STATUS status = client.Status();
    // H13.
    REQUIRE(!status.early_data_offered || SSL_session_reused(client.ssl()) ||
            IsPostQuantum(SSL_get_group_id(client.ssl())));
    // H4.
    REQUIRE(!server.Sent(Message::kEncryptedExtensions)->Get(TLSEXT_TYPE_hqrt));
    REQUIRE(!server.Sent(Message::kServerHello, 1) ||
            !server.Sent(Message::kServerHello)->Get(TLSEXT_TYPE_hqrt));
    const auto body =
        server.LastSent(Message::kServerHello)->Get(TLSEXT_TYPE_hqrt);
    REQUIRE(body.has_value() == (status.mode != ssl_hqrt_mode_none));
    if (body) {
      REQUIRE(body->size() == 2 && (*body)[0] == status.mode);
      REQUIRE((*body)[1] <= (status.mode == ssl_hqrt_mode_kem ? 4 : 0));
      CheckTickets(config, (*body)[1]);
    }
  }

  // The client keeps exactly the tickets that H4 and H5 allow, within H14.
  void CheckTickets(const SSL_HQRT_CONFIG &config, size_t announced) const {
    const size_t ciphertext_len =
        SSL_get_group_id(client.ssl()) == 0x11ed ? 1568 : 1088;
    const bool inherited = client.Status().mode == ssl_hqrt_mode_inherit;
    const Message *message;
    size_t kept = 0, i = 0;
    for (; (message = server.Sent(Message::kNewSessionTicket, i)); i++) {
      const Bytes body = message->Get(TLSEXT_TYPE_hqrt).value_or(Bytes());
      Reader reader(body);
      const uint64_t hops = reader.Number(2), lifetime = reader.Number(4);
      const size_t due = i < announced ? ciphertext_len : 0;
      if (body.size() != 8 + due || reader.Number(2) != due) {
        REQUIRE(client.Status().failure == ssl_hqrt_failure_peer_misbehaved);
        break;
      }
      if (due == 0 || ticket_delay < 10) {
        REQUIRE(kept < client.tickets.size());
        const SSL_HQRT_TICKET_INFO info = InfoOf(client.tickets[kept++].get());
        REQUIRE(info.origin == ssl_hqrt_origin_hqrt);
        REQUIRE(info.hops_left ==
                std::min<uint64_t>(hops, config.compact_hops - inherited));
        REQUIRE(info.compact_deadline <=
                Now() + std::min<uint64_t>(lifetime, config.compact_lifetime));
        REQUIRE(!inherited || info.compact_deadline <= ticket.compact_deadline);
      }
    }
    REQUIRE(kept == client.tickets.size());
    REQUIRE(client.Status().holds_kem_key ==
            (i < announced && ticket_delay < 10 && !client.failed));
  }

  void Check() const {
    if (server_settings.config && server.Finished()) {
      CheckServer(*server_settings.config);
    }
    if (client_settings.config && client.Finished()) {
      CheckClient(*client_settings.config);
    }
    // H5.
    if (client.Finished() ? client.Status().mode != ssl_hqrt_mode_kem
                          : client_settings.config && client.failed) {
      REQUIRE(!client.Status().holds_kem_key);
    }
  }

  Settings client_settings, server_settings;
  Peer client, server;
  SSL_HQRT_TICKET_INFO ticket = {};
  uint64_t hello_delay, ticket_delay;
  std::vector<Edit> edits;
};

// AsEdits gives, for each extension that `peer` sent, the edit that keeps it.
std::vector<Bytes> AsEdits(const Peer &peer) {
  std::vector<Bytes> edits;
  for (uint8_t type = 0; type < std::size(kMessages); type++) {
    for (uint8_t index = 0; peer.Sent(kMessages[type], index); index++) {
      for (uint8_t code = 0; code < std::size(kEditable); code++) {
        const auto body =
            peer.Sent(kMessages[type], index)->Get(kEditable[code]);
        if (body &&
            (code == 0 || kMessages[type] != Message::kNewSessionTicket)) {
          edits.push_back(Bytes{type, index, code, 0} + Prefixed(*body));
        }
      }
    }
  }
  return edits;
}

}  // namespace

std::vector<Bytes> Seeds() {
  Reader first({});
  ChooseTicket(&first);
  std::vector<Bytes> seeds;
  for (uint8_t ticket = 0; ticket < 4; ticket++) {
    // A server without hops answers a compact hello with HelloRetryRequest.
    for (uint8_t hops : {0, 2}) {
      const Bytes settings = {1, 0, 0, 0, 1, 0, hops, 0, ticket, 0, 0, 0};
      Reset();
      Connection connection{Reader(settings)};
      connection.Play();
      REQUIRE(connection.client.Status().mode == (ticket == 1 && hops == 0
                                                 ? ssl_hqrt_mode_inherit
                                                 : ssl_hqrt_mode_kem));
      REQUIRE(!connection.client.tickets.empty());
      for (const Peer *peer : {&connection.client, &connection.server}) {
        for (const Bytes &edit : AsEdits(*peer)) {
          seeds.push_back(settings + edit);
        }
      }
    }
  }
  return seeds;
}

void Run(Reader input) {
  Connection connection(std::move(input));
  connection.Play();
  connection.Check();
}
