// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

#include "hqrt_shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <openssl/base64.h>
#include <openssl/dtls_cookie.h>
#include <openssl/err.h>
#include <openssl/hqrt.h>
#include <openssl/rand.h>

#include "handshake_util.h"
#include "test_state.h"

extern "C" int HQRT_test_key_schedule(SSL *ssl, uint16_t suite, void *schedule);

namespace {

using Facts = std::map<std::string, std::string>;

// Connections run one after another, so this describes the present one.
struct Observed {
  void (*upstream_info_callback)(const SSL *, int, int) = nullptr;
  std::vector<bssl::UniquePtr<SSL_SESSION>> tickets;
  bool handshake_returned = false;
  bool store_was_asked = false;
  Facts facts;
};

Observed g_observed;
// An ID is an index. A secret that was taken is empty.
std::vector<std::vector<uint8_t>> g_secrets;

std::optional<std::string> Setting(const TestConfig &config, const char *name) {
  for (const auto &[key, value] : config.hqrt) {
    if (key == name) {
      return value;
    }
  }
  return std::nullopt;
}

template <typename T>
T Number(const TestConfig &config, const char *name, T otherwise) {
  std::optional<std::string> value = Setting(config, name);
  return value ? static_cast<T>(std::stoull(*value)) : otherwise;
}

SSL_HQRT_STATUS Status(const SSL *ssl) {
  SSL_HQRT_STATUS status;
  SSL_get_hqrt_status(ssl, &status);
  return status;
}

// Note keeps the first value that it is given for a name.
void Note(const std::string &name, const std::string &value) {
  g_observed.facts.emplace(name, value);
}

void Note(const std::string &name, int64_t value) {
  Note(name, std::to_string(value));
}

int PutSecret(void *, uint8_t *out_id, const uint8_t *secret, uint64_t) {
  const size_t index = g_secrets.size();
  g_secrets.emplace_back(secret, secret + SSL_HQRT_SECRET_LENGTH);
  memset(out_id, 0, SSL_HQRT_SECRET_ID_LENGTH);
  memcpy(out_id, &index, sizeof(index));
  return 1;
}

ssl_hqrt_take_result_t TakeSecret(void *, SSL *ssl, uint8_t *out_secret,
                                  const uint8_t *id) {
  if (GetTestConfig(ssl)->async && !g_observed.store_was_asked) {
    g_observed.store_was_asked = true;
    return ssl_hqrt_take_pending;
  }
  size_t index;
  memcpy(&index, id, sizeof(index));
  const std::vector<uint8_t> secret = std::exchange(g_secrets.at(index), {});
  std::copy(secret.begin(), secret.end(), out_secret);
  return secret.empty() ? ssl_hqrt_take_duplicate : ssl_hqrt_take_first_use;
}

const SSL_HQRT_SECRET_STORE kStore = {PutSecret, TakeSecret};

int KeepTicket(SSL *, SSL_SESSION *session) {
  // Upstream passes on even a ticket whose lifetime is zero.
  if (SSL_SESSION_get_timeout(session) == 0) {
    return 0;
  }
  g_observed.tickets.emplace_back(session);
  return 1;
}

void Observe(const SSL *ssl, int event, int value) {
  g_observed.upstream_info_callback(ssl, event, value);
  if (event == SSL_CB_WRITE_ALERT && value >> 8 == SSL3_AL_FATAL) {
    Note("alert", value & 0xff);
  } else if (event == SSL_CB_READ_ALERT) {
    Note("kem-key-after-tickets", Status(ssl).holds_kem_key);
  } else if ((event & SSL_CB_EXIT) && !SSL_in_init(ssl) &&
             !g_observed.handshake_returned) {
    g_observed.handshake_returned = true;
    Note("kem-key-after-handshake", Status(ssl).holds_kem_key);
    AdvanceClock(Number(*GetTestConfig(ssl), "idle", 0u));
  }
}

const char *const kOrigins[] = {"classical", "pq", "hqrt"};

void NoteStatus(const SSL *ssl) {
  static const char *const kModes[] = {"none", "kem", "inherit"};
  static const char *const kRefusals[] = {
      "none",       "classical-ticket",  "stale",       "replay",
      "store-full", "store-unavailable", "other-store", "store-restarted"};
  static const char *const kFailures[] = {"none", "peer-misbehaved",
                                          "downgrade", "peer-is-classical",
                                          "peer-lacks-hqrt"};
  SSL_HQRT_STATUS status = Status(ssl);
  Note("alert", "none");
  Note("mode", kModes[status.mode]);
  Note("resumed",
       SSL_session_reused(ssl) ? kOrigins[status.resumed_origin] : "none");
  Note("refusal", kRefusals[status.refusal]);
  Note("failure", kFailures[status.failure]);
  Note("kem-operations", status.kem_operations);
  Note("early-data-offered", status.early_data_offered);
  Note("early-data-accepted", SSL_early_data_accepted(ssl));
  Note("kem-key-after-close", status.holds_kem_key);
}

void NoteTickets() {
  Note("tickets", g_observed.tickets.size());
  for (size_t i = 0; i < g_observed.tickets.size(); i++) {
    SSL_HQRT_TICKET_INFO info;
    SSL_SESSION_get_hqrt_info(g_observed.tickets[i].get(), &info);
    std::string prefix = "ticket-" + std::to_string(i) + "-";
    Note(prefix + "origin", kOrigins[info.origin]);
    Note(prefix + "root-group", info.root_group);
    Note(prefix + "hops", info.hops_left);
    Note(prefix + "lifetime",
         static_cast<int64_t>(info.compact_deadline) - GetClock()->tv_sec);
  }
}

void CheckFacts(const TestConfig &config) {
  std::string faults;
  for (const auto &[name, wanted] : config.expect_hqrt) {
    auto seen = g_observed.facts.find(name);
    std::string got = seen == g_observed.facts.end() ? "unknown" : seen->second;
    if (got != wanted) {
      faults += "HQRT: " + name + " is " + got + ", wanted " + wanted + "\n";
    }
  }
  if (!faults.empty()) {
    // The runner shows what follows the marker, and never takes it for the
    // failure that a case expects.
    ERR_print_errors_fp(stderr);
    fprintf(stderr, "--- DONE ---\n%s", faults.c_str());
    exit(kExitCodeMustFail);
  }
}

// A ticket cache stores sessions as bytes, so the label must survive that.
bssl::UniquePtr<SSL_SESSION> Reload(const SSL_SESSION *session, SSL_CTX *ctx) {
  uint8_t *bytes;
  size_t len;
  if (!SSL_SESSION_to_bytes(session, &bytes, &len)) {
    return nullptr;
  }
  bssl::UniquePtr<uint8_t> owner(bytes);
  return bssl::UniquePtr<SSL_SESSION>(SSL_SESSION_from_bytes(bytes, len, ctx));
}

// PrintKeySchedule gives libssl's test hook the fields of `Schedule`, in
// boringssl-patches/src/test_hooks.rs, and writes them out with its results.
int PrintKeySchedule(SSL_CTX *ctx, uint16_t suite, const std::string &base64) {
  uint8_t schedule[512] = {};
  size_t len;
  bssl::UniquePtr<SSL> ssl(SSL_new(ctx));
  bool ok = ssl &&
            EVP_DecodeBase64(schedule, &len, sizeof(schedule),
                             reinterpret_cast<const uint8_t *>(base64.data()),
                             base64.size()) &&
            HQRT_test_key_schedule(ssl.get(), suite, schedule) &&
            fwrite(schedule, 1, len, stdout) == len;
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

bool ConfigureHqrt(SSL_CTX *ctx, const TestConfig &config) {
  if (config.hqrt.empty()) {
    return true;
  }
  if (std::optional<std::string> inputs = Setting(config, "key-schedule")) {
    exit(PrintKeySchedule(ctx, Number(config, "suite", uint16_t{0}), *inputs));
  }
  static const std::map<std::string, ssl_hqrt_policy_t> kPolicies = {
      {"off", ssl_hqrt_policy_off},
      {"prefer", ssl_hqrt_policy_prefer},
      {"require-pq", ssl_hqrt_policy_require_pq},
      {"require", ssl_hqrt_policy_require}};
  SSL_HQRT_CONFIG hqrt;
  SSL_HQRT_CONFIG_init(&hqrt);
  auto set = [&](const char *name, auto *field) {
    *field = Number(config, name, *field);
  };
  hqrt.policy = kPolicies.at(Setting(config, "policy").value_or("prefer"));
  set("hops", &hqrt.compact_hops);
  set("lifetime", &hqrt.compact_lifetime);
  set("tickets", &hqrt.full_handshake_tickets);
  set("tickets", &hqrt.resumption_tickets);
  set("kem-tickets", &hqrt.kem_tickets);
  set("classical-early-data", &hqrt.classical_early_data);
  set("refuse-classical", &hqrt.refuse_classical);

  // The deadlines in the cases are whole seconds.
  GetClock()->tv_usec = 0;
  if (!Setting(config, "no-store")) {
    SSL_CTX_set_hqrt_secret_store(ctx, &kStore, nullptr);
  }
  uint8_t keys[48];
  if (Setting(config, "new-ticket-key") &&
      (!RAND_bytes(keys, sizeof(keys)) ||
       !SSL_CTX_set_tlsext_ticket_keys(ctx, keys, sizeof(keys)))) {
    return false;
  }

  g_observed = Observed();
  g_observed.upstream_info_callback = SSL_CTX_get_info_callback(ctx);
  SSL_CTX_set_info_callback(ctx, Observe);
  if (!config.is_server) {
    SSL_CTX_sess_set_new_cb(ctx, KeepTicket);
  }
  return SSL_CTX_set_hqrt(ctx, &hqrt);
}

bool ExchangeDtlsCookie(SSL *ssl, const TestConfig &config) {
  static const uint8_t kKey[DTLS_COOKIE_KEY_LENGTH] = {1};
  if (!Setting(config, "cookie")) {
    return true;
  }
  bssl::UniquePtr<SSL> first = config.NewSSL(SSL_get_SSL_CTX(ssl), nullptr,
                                             std::make_unique<TestState>());
  if (!first || !BIO_up_ref(SSL_get_rbio(ssl))) {
    return false;
  }
  SSL_set_bio(first.get(), SSL_get_rbio(ssl), SSL_get_rbio(ssl));
  SSL_set_accept_state(first.get());
  if (!DTLS_set_cookie_mode(first.get(), dtls_cookie_always, kKey)) {
    return false;
  }
  // The socket blocks, so `first` would wait and then take the second hello.
  SSL_set_msg_callback(first.get(), [](int is_write, int, int type,
                                       const void *, size_t, SSL *self, void *) {
    if (is_write && type == SSL3_RT_HANDSHAKE) {
      SSL_set0_rbio(self, BIO_new(BIO_s_mem()));
    }
  });
  SSL_do_handshake(first.get());
  if (!DTLS_sent_cookie(first.get())) {
    // The first hello was refused, so the facts are those of this `SSL`.
    NoteStatus(first.get());
    CheckFacts(config);
    return false;
  }
  ERR_clear_error();
  AdvanceClock(Number(config, "cookie-delay", 0u));
  return DTLS_set_cookie_mode(ssl, dtls_cookie_expected, kKey);
}

void FinishHqrt(SSL *ssl, const TestConfig &config, SSL_SESSION *offered,
                bssl::UniquePtr<SSL_SESSION> *next) {
  if (config.hqrt.empty()) {
    return;
  }
  NoteStatus(ssl);
  NoteTickets();
  CheckFacts(config);

  std::vector<bssl::UniquePtr<SSL_SESSION>> tickets;
  tickets.swap(g_observed.tickets);
  size_t index = Number(config, "keep-ticket", size_t{0});
  if (Setting(config, "keep-spent-ticket")) {
    *next = bssl::UpRef(offered);
  } else if (index < tickets.size()) {
    *next = Reload(tickets[index].get(), SSL_get_SSL_CTX(ssl));
  }
}
