// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// The server's side of HQRT: negotiation (H11) and new tickets (H3).

#include <openssl/bytestring.h>
#include <openssl/err.h>

#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

bool Contains(Span<const uint16_t> groups, uint16_t id) {
  return std::find(groups.begin(), groups.end(), id) != groups.end();
}

// RFC 8701: 0x0a0a, 0x1a1a and so on.
bool IsGREASE(uint16_t id) {
  return (id & 0x0f) == 0x0a && id >> 8 == (id & 0xff);
}

// Shares says which groups a ClientHello has key shares for. A malformed list
// is read as far as it goes, and the ordinary parser rejects it afterwards.
class Shares {
 public:
  Shares(const SSL_HANDSHAKE *hs, const SSL_CLIENT_HELLO *client_hello) {
    CBS extension, shares, share;
    if (!ssl_client_hello_get_extension(client_hello, &extension,
                                        TLSEXT_TYPE_key_share) ||
        !CBS_get_u16_length_prefixed(&extension, &shares)) {
      return;
    }
    uint16_t id;
    while (CBS_get_u16(&shares, &id) &&
           CBS_get_u16_length_prefixed(&shares, &share)) {
      if (id == SSL_GROUP_X25519) {
        x25519_ = true;
      } else if (!IsGREASE(id)) {
        others_ = true;
      }
      if (Contains(hs->config->supported_group_list, id) && !Has(id) &&
          !usable_.TryPushBack(id)) {
        return;
      }
    }
  }

  bool Has(uint16_t id) const { return Contains(usable_, id); }
  bool OnlyX25519() const { return x25519_ && !others_; }

 private:
  InplaceVector<uint16_t, kNumNamedGroups> usable_;
  bool x25519_ = false, others_ = false;
};

// ChooseGroup returns the best common group, or zero. Strength comes before
// saving a HelloRetryRequest (H8), and that before the order of the lists.
uint16_t ChooseGroup(const SSL_HANDSHAKE *hs, const Shares &shares,
                     bool use_hqrt) {
  Span<const uint16_t> preferred = hs->peer_supported_group_list;
  Span<const uint16_t> other = hs->config->supported_group_list;
  if (hs->ssl->options & SSL_OP_CIPHER_SERVER_PREFERENCE) {
    std::swap(preferred, other);
  }
  uint16_t best = 0;
  int best_rank = -1;
  for (uint16_t id : preferred) {
    if (!Contains(other, id) || hqrt_is_draft_group(id)) {
      continue;
    }
    const int rank = 4 * (use_hqrt && hqrt_is_hybrid_group(id)) +
                     2 * (hqrt_find_group(id) != nullptr) + shares.Has(id);
    if (rank > best_rank) {
      best = id;
      best_rank = rank;
    }
  }
  return best;
}

bool UsesHQRT(const SSL_HANDSHAKE *hs) {
  return hs->hqrt.offered && hs->config->hqrt->policy != ssl_hqrt_policy_off;
}

bool WithinBudget(const SSL_HANDSHAKE *hs, const HQRTTicketInfo &ticket) {
  return ticket.hops_left > 0 && hs->config->hqrt->compact_hops > 0 &&
         hqrt_now(hs->ssl) < ticket.compact_deadline;
}

}  // namespace

bool hqrt_parse_clienthello(SSL_HANDSHAKE *hs, uint8_t *out_alert,
                            CBS *contents) {
  // H2: a body is ignored, which leaves room for a later version.
  hs->hqrt.offered = contents != nullptr;
  return true;
}

bool hqrt_server_lacks_share(SSL_HANDSHAKE *hs) {
  SSLMessage msg;
  SSL_CLIENT_HELLO client_hello;
  if (!hs->GetClientHello(&msg, &client_hello)) {
    return true;
  }
  const Shares shares(hs, &client_hello);
  return !(UsesHQRT(hs) && shares.OnlyX25519()) &&
         !shares.Has(ChooseGroup(hs, shares, UsesHQRT(hs)));
}

bool hqrt_server_select(SSL_HANDSHAKE *hs, uint8_t *out_alert,
                        UniquePtr<SSLSession> *session,
                        const SSL_CLIENT_HELLO *client_hello) {
  if (!hs->config->hqrt) {
    return true;
  }
  SSLImpl *const ssl = hs->ssl;
  HQRTConnection &state = ssl->s3->hqrt;
  state.early_data_offered = hs->early_data_offered;
  if (hs->pake_verifier != nullptr) {
    return hqrt_check_policy(hs, out_alert, /*group_id=*/0);
  }

  const bool use_hqrt = UsesHQRT(hs);
  const Shares shares(hs, client_hello);
  const auto has_ticket = [&](ssl_hqrt_origin_t origin) {
    return *session != nullptr && (*session)->hqrt.origin == origin;
  };

  // H11.1. Expiry, the suite and H15's bindings were checked on opening.
  if (*session != nullptr && !hqrt_may_resume(hs, (*session)->hqrt)) {
    session->reset();
  }

  uint16_t group_id;
  if (use_hqrt && has_ticket(ssl_hqrt_origin_hqrt) &&
      WithinBudget(hs, (*session)->hqrt) && shares.OnlyX25519() &&
      Contains(hs->peer_supported_group_list, SSL_GROUP_X25519)) {
    // H11.2.
    group_id = SSL_GROUP_X25519;
    state.mode = ssl_hqrt_mode_inherit;
  } else {
    group_id = ChooseGroup(hs, shares, use_hqrt);
    if (use_hqrt && hqrt_is_hybrid_group(group_id)) {
      // H11.3.
      state.mode = ssl_hqrt_mode_kem;
    } else if (has_ticket(ssl_hqrt_origin_hqrt)) {
      // H11.4.
      session->reset();
    }
  }
  if (!hqrt_check_policy(hs, out_alert, group_id)) {
    return false;
  }
  // Whoever broke the old handshake would get post-quantum tickets out of it.
  if (has_ticket(ssl_hqrt_origin_classical) &&
      hqrt_find_group(group_id) != nullptr) {
    session->reset();
  }

  hs->hqrt.selected_group = group_id;
  if (*session != nullptr) {
    state.ticket = (*session)->hqrt;
    state.ticket->chain_expires = hqrt_chain_expiry(session->get());
  }
  return true;
}

bool hqrt_server_keep_public_key(SSL_HANDSHAKE *hs, Span<const uint8_t> share) {
  if (hs->ssl->s3->hqrt.mode != ssl_hqrt_mode_kem) {
    return true;
  }
  const HQRTGroup *group = hqrt_find_group(hs->new_session->group_id);
  auto halves = group->Split(share, group->kem->public_key_len);
  return halves && hs->hqrt.encapsulation_key.CopyFrom(halves->kem);
}

bool hqrt_add_serverhello(SSL_HANDSHAKE *hs, CBB *out) {
  HQRTConnection &state = hs->ssl->s3->hqrt;
  if (state.mode == ssl_hqrt_mode_none) {
    return true;
  }
  // Announcing tickets that never come would make the client keep `dk_C`.
  if (state.mode == ssl_hqrt_mode_kem && hs->accept_psk_mode &&
      !(SSL_get_options(hs->ssl) & SSL_OP_NO_TICKET)) {
    state.kem_tickets_left = static_cast<uint8_t>(std::min<size_t>(
        hs->config->hqrt->kem_tickets, hqrt_server_num_tickets(hs)));
  }
  CBB contents;
  return CBB_add_u16(out, TLSEXT_TYPE_hqrt) &&
         CBB_add_u16_length_prefixed(out, &contents) &&
         CBB_add_u8(&contents, state.mode) &&
         CBB_add_u8(&contents, state.kem_tickets_left) && CBB_flush(out);
}

size_t hqrt_server_num_tickets(const SSL_HANDSHAKE *hs) {
  if (!hs->config->hqrt) {
    return hs->ssl->session_ctx->num_tickets;
  }
  const size_t wanted = hs->ssl->s3->session_reused
                            ? hs->config->hqrt->resumption_tickets
                            : hs->config->hqrt->full_handshake_tickets;
  // DTLS sends them as one flight.
  return SSL_is_dtls(hs->ssl)
             ? std::min<size_t>(wanted, SSL_MAX_HANDSHAKE_FLIGHT)
             : wanted;
}

bool hqrt_server_derive_ticket_psk(SSL_HANDSHAKE *hs,
                                   Array<uint8_t> *out_ciphertext,
                                   SSLSession *session,
                                   Span<const uint8_t> nonce) {
  SSLImpl *const ssl = hs->ssl;
  Array<uint8_t> ticket_secret;
  // H3: each ciphertext is a fresh encapsulation to `ek_C`.
  if (ssl->s3->hqrt.kem_tickets_left > 0 &&
      !hqrt_kem_encap(ssl, hqrt_find_group(session->group_id)->kem,
                      out_ciphertext, &ticket_secret,
                      hs->hqrt.encapsulation_key)) {
    OPENSSL_PUT_ERROR(SSL, ERR_R_INTERNAL_ERROR);
    return false;
  }
  return hqrt_derive_session_psk(ssl, session, nonce, ticket_secret);
}

bool hqrt_add_ticket_extension(SSL_HANDSHAKE *hs, CBB *out,
                               const SSLSession *session,
                               Span<const uint8_t> ciphertext) {
  HQRTConnection &state = hs->ssl->s3->hqrt;
  if (state.mode == ssl_hqrt_mode_none) {
    return true;
  }
  // Counted here, because a ticket for which there is no key is never sent.
  if (!ciphertext.empty()) {
    state.kem_tickets_left--;
  }
  const uint64_t deadline = session->hqrt.compact_deadline;
  const uint64_t lifetime = deadline - std::min(deadline, session->time);
  CBB contents, ciphertext_cbb;
  return CBB_add_u16(out, TLSEXT_TYPE_hqrt) &&
         CBB_add_u16_length_prefixed(out, &contents) &&
         CBB_add_u16(&contents, session->hqrt.hops_left) &&
         CBB_add_u32(&contents, std::min<uint64_t>(lifetime, UINT32_MAX)) &&
         CBB_add_u16_length_prefixed(&contents, &ciphertext_cbb) &&
         CBB_add_bytes(&ciphertext_cbb, ciphertext.data(), ciphertext.size()) &&
         CBB_flush(out);
}

BSSL_NAMESPACE_END
