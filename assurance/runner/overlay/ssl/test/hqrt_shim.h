// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

#ifndef HEADER_TEST_HQRT_SHIM
#define HEADER_TEST_HQRT_SHIM

#include <openssl/ssl.h>

#include "test_config.h"

// The shim's side of the HQRT cases. `-hqrt NAME,VALUE` gives a setting, and
// `-expect-hqrt NAME,VALUE` a fact that must hold when the connection has ended,
// in success or not. With neither flag, these functions do nothing.

// ConfigureHqrt applies the settings to the context of one connection.
bool ConfigureHqrt(SSL_CTX *ctx, const TestConfig &config);

// ExchangeDtlsCookie, if `-hqrt cookie,1` asks for it, answers the first
// ClientHello from an `SSL` that it then frees, as a stateless server does.
bool ExchangeDtlsCookie(SSL *ssl, const TestConfig &config);

// FinishHqrt checks the facts, and ends the process if one is wrong. It sets
// `*next` to the session that a client is to offer next.
void FinishHqrt(SSL *ssl, const TestConfig &config, SSL_SESSION *offered,
                bssl::UniquePtr<SSL_SESSION> *next);

#endif  // HEADER_TEST_HQRT_SHIM
