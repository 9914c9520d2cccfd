// Channels, broadcasts and wait sets.

#include <poll.h>

#include "harness.h"

static tensorhop_sender* out;
static tensorhop_receiver* in;

static void open_ends(tensorhop_message_type type, const tensorhop_channel_options* options) {
  OK(tensorhop_producer_open(pool, "numbers", type, options, &out, &error));
  OK(tensorhop_consumer_open(pool, "numbers", type, options, &in, &error));
}

static void free_ends(void) {
  OK(tensorhop_sender_free(out));
  OK(tensorhop_receiver_free(in));
}

static void send_number(const tensorhop_sender* sender, int32_t value) {
  tensorhop_tensor* tensor = number(value);
  OK(tensorhop_send_tensor(sender, &tensor, TENSORHOP_FOREVER, &error));
  CHECK(tensor == NULL);
}

static tensorhop_tensor* receive(const tensorhop_receiver* receiver) {
  tensorhop_tensor* tensor;
  OK(tensorhop_receive_tensor(receiver, TENSORHOP_FOREVER, &tensor, &error));
  return tensor;
}

static void a_send_that_does_not_succeed_leaves_the_message(void) {
  tensorhop_tensor *tensor = number(2), *none;
  tensorhop_bundle* bundle = numbers(3);
  open_ends(TENSORHOP_TENSORS, &(tensorhop_channel_options){.depth = 1});
  FAILS(tensorhop_receive_tensor(in, SHORT_NS, &none, &error), TENSORHOP_NOT_YET, "ran out");
  send_number(out, 1);
  FAILS(tensorhop_send_tensor(out, &tensor, -1, &error), TENSORHOP_NOT_YET, "ran out");
  FAILS(tensorhop_send_bundle(out, &bundle, 0, &error), TENSORHOP_TYPE_MISMATCH, "carries tensors");
  OK(tensorhop_sender_close(out, &error));
  CHECK(take_number(receive(in)) == 1);
  FAILS(tensorhop_send_tensor(out, &tensor, 0, &error), TENSORHOP_CLOSED, "numbers");
  FAILS(tensorhop_receive_tensor(in, LONG_NS, &none, &error), TENSORHOP_END, "nothing more");
  CHECK(none == NULL && is_writable(tensor));
  CHECK(take_number(tensor) == 2 && take_numbers(bundle) == 3);
  free_ends();
}

static void what_the_sender_keeps_decides_who_may_write(void) {
  tensorhop_tensor *kept = number(1), *sent, *got;
  void* data;
  open_ends(TENSORHOP_TENSORS, NULL);
  const void* address = address_of(kept);
  OK(tensorhop_send_tensor(out, &kept, 0, &error));
  kept = receive(in);
  CHECK(is_writable(kept) && address_of(kept) == address);

  OK(tensorhop_tensor_share(kept, &sent, &error));
  OK(tensorhop_send_tensor(out, &sent, 0, &error));
  got = receive(in);
  CHECK(!is_writable(kept) && address_of(got) == address);
  FAILS(tensorhop_tensor_writable_data(got, TENSORHOP_INT32, &data, NULL, &error),
        TENSORHOP_INVALID_ARGUMENT, "tensorhop_tensor_make_writable");
  OK(tensorhop_tensor_make_writable(got, &error));
  CHECK(is_writable(got) && address_of(got) != address);
  tensorhop_tensor_free(kept);

  kept = got;
  OK(tensorhop_tensor_share_writable(kept, &sent, &error));
  OK(tensorhop_send_tensor(out, &sent, 0, &error));
  got = receive(in);
  CHECK(is_writable(got) && is_writable(kept) && address_of(got) == address_of(kept));
  CHECK(take_number(got) == 1 && take_number(kept) == 1);
  free_ends();
}

static void a_channel_of_bundles_has_its_options(void) {
  tensorhop_bundle *bundle = numbers(5), *unread = numbers(6);
  tensorhop_receiver* other;
  open_ends(TENSORHOP_BUNDLES, &(tensorhop_channel_options){.producers = 2, .temporary = true});
  FAILS(tensorhop_consumer_open(pool, "numbers", TENSORHOP_TENSORS, NULL, &other, &error),
        TENSORHOP_TYPE_MISMATCH, "numbers");
  FAILS(tensorhop_consumer_open(pool, "numbers", TENSORHOP_BUNDLES,
                                &(tensorhop_channel_options){.producers = 3}, &other, &error),
        TENSORHOP_INCOMPATIBLE, "producers");
  OK(tensorhop_send_bundle(out, &bundle, 0, &error));
  OK(tensorhop_send_bundle(out, &unread, 0, &error));
  OK(tensorhop_receive_bundle(in, 0, &bundle, &error));
  CHECK(take_numbers(bundle) == 5);
  free_ends();  // The channel is temporary, so the unread message goes with it.
}

static void send_two_and_hold_one(void) {
  CHECK(number(3) != NULL);
  OK(tensorhop_producer_open(pool, "numbers", TENSORHOP_TENSORS, NULL, &out, &error));
  send_number(out, 1);
  send_number(out, 2);
}

static void a_killed_producer_is_lost_and_leaves_nothing(void) {
  tensorhop_tensor* none;
  const pid_t child = start_child(send_two_and_hold_one);
  OK(tensorhop_consumer_open(pool, "numbers", TENSORHOP_TENSORS, NULL, &in, &error));
  CHECK(take_number(receive(in)) == 1);
  tensorhop_tensor* last = receive(in);
  kill_child(child);
  FAILS(tensorhop_receive_tensor(in, LONG_NS, &none, &error), TENSORHOP_PEER_LOST, "numbers");
  CHECK(take_number(last) == 2);
  OK(tensorhop_receiver_expect_replacement(in, &error));
  FAILS(tensorhop_receive_tensor(in, SHORT_NS, &none, &error), TENSORHOP_NOT_YET, "ran out");
  OK(tensorhop_receiver_free(in));
}

static void a_producer_can_wait_for_another_consumer(void) {
  tensorhop_tensor* tensor = number(2);
  open_ends(TENSORHOP_TENSORS, &(tensorhop_channel_options){.depth = 1});
  send_number(out, 1);
  OK(tensorhop_receiver_free(in));
  FAILS(tensorhop_send_tensor(out, &tensor, LONG_NS, &error), TENSORHOP_PEER_LOST, "numbers");
  OK(tensorhop_sender_expect_replacement(out, &error));
  FAILS(tensorhop_send_tensor(out, &tensor, SHORT_NS, &error), TENSORHOP_NOT_YET, "ran out");
  FAILS(tensorhop_sender_wait_for_subscribers(out, 1, 0, &error), TENSORHOP_INVALID_ARGUMENT,
        "no subscribers");
  OK(tensorhop_consumer_open(pool, "numbers", TENSORHOP_TENSORS, NULL, &in, &error));
  CHECK(take_number(receive(in)) == 1 && take_number(tensor) == 2);
  free_ends();
}

static void a_broadcast_reaches_every_subscriber_at_its_own_pace(void) {
  const tensorhop_subscribe_options only_latest = {.depth = 1, .drop_oldest = true};
  tensorhop_receiver* latest;
  uint64_t missed;
  OK(tensorhop_broadcaster_open(pool, "topic", TENSORHOP_TENSORS, NULL, &out, &error));
  OK(tensorhop_subscriber_open(pool, "topic", TENSORHOP_TENSORS, NULL, &in, &error));
  FAILS(tensorhop_sender_wait_for_subscribers(out, 2, 0, &error), TENSORHOP_NOT_YET, "ran out");
  OK(tensorhop_subscriber_open(pool, "topic", TENSORHOP_TENSORS, &only_latest, &latest, &error));
  OK(tensorhop_sender_wait_for_subscribers(out, 2, 0, &error));
  for (int32_t value = 1; value <= 3; ++value) send_number(out, value);
  for (int32_t value = 1; value <= 3; ++value) CHECK(take_number(receive(in)) == value);
  CHECK(take_number(receive(latest)) == 3);
  OK(tensorhop_receiver_missed(latest, &missed, &error));
  CHECK(missed == 2);
  OK(tensorhop_receiver_free(latest));
  free_ends();
}

static void a_late_subscriber_gets_the_history_read_only(void) {
  const tensorhop_broadcast_options options = {.history = 1};
  tensorhop_bundle* bundle = numbers(4);
  tensorhop_tensor *before, *after;
  OK(tensorhop_broadcaster_open(pool, "topic", TENSORHOP_BUNDLES, &options, &out, &error));
  OK(tensorhop_send_bundle(out, &bundle, 0, &error));
  OK(tensorhop_subscriber_open(pool, "topic", TENSORHOP_BUNDLES, NULL, &in, &error));
  OK(tensorhop_receive_bundle(in, 0, &bundle, &error));
  OK(tensorhop_bundle_at(bundle, 0, &before, &error));
  OK(tensorhop_bundle_make_writable(bundle, &error));
  OK(tensorhop_bundle_at(bundle, 0, &after, &error));
  CHECK(!is_writable(before) && is_writable(after));
  CHECK(take_number(before) == 4 && take_number(after) == 4 && take_numbers(bundle) == 4);
  OK(tensorhop_sender_close(out, &error));
  FAILS(tensorhop_receive_bundle(in, LONG_NS, &bundle, &error), TENSORHOP_END, "nothing more");
  free_ends();
}

static void a_wait_sets_descriptor_wakes_poll_and_its_keys_take_turns(void) {
  tensorhop_wait_set* set;
  struct pollfd watched = {.events = POLLIN};
  uint64_t keys[2];
  size_t count;
  open_ends(TENSORHOP_TENSORS, NULL);
  OK(tensorhop_wait_set_create(pool, &set, &error));
  FAILS(tensorhop_wait_set_add(set, pool, 1, &error), TENSORHOP_INVALID_ARGUMENT,
        "`source` is a tensorhop_pool");
  FAILS(tensorhop_wait_set_wait(set, 0, keys, 0, &count, &error), TENSORHOP_INVALID_ARGUMENT,
        "`capacity` is 0");
  OK(tensorhop_wait_set_add(set, in, 1, &error));
  OK(tensorhop_wait_set_fd(set, &watched.fd, &error));
  FAILS(tensorhop_wait_set_wait(set, 0, keys, 2, &count, &error), TENSORHOP_NOT_YET, "ran out");
  send_number(out, 1);
  CHECK(poll(&watched, 1, 20000) == 1 && watched.revents == POLLIN);
  OK(tensorhop_wait_set_wait(set, 0, keys, 2, &count, &error));
  CHECK(count == 1 && keys[0] == 1);

  OK(tensorhop_wait_set_add(set, out, 2, &error));
  OK(tensorhop_wait_set_wait(set, 0, &keys[0], 1, &count, &error));
  OK(tensorhop_wait_set_wait(set, 0, &keys[1], 1, &count, &error));
  CHECK(count == 1 && keys[0] + keys[1] == 3);
  OK(tensorhop_wait_set_remove(set, 2, &error));
  CHECK(take_number(receive(in)) == 1);
  FAILS(tensorhop_wait_set_wait(set, 0, keys, 2, &count, &error), TENSORHOP_NOT_YET, "ran out");
  free_ends();
  OK(tensorhop_wait_set_free(set));
}

int main(void) {
  RUN(a_send_that_does_not_succeed_leaves_the_message);
  RUN(what_the_sender_keeps_decides_who_may_write);
  RUN(a_channel_of_bundles_has_its_options);
  RUN(a_killed_producer_is_lost_and_leaves_nothing);
  RUN(a_producer_can_wait_for_another_consumer);
  RUN(a_broadcast_reaches_every_subscriber_at_its_own_pace);
  RUN(a_late_subscriber_gets_the_history_read_only);
  RUN(a_wait_sets_descriptor_wakes_poll_and_its_keys_take_turns);
  return 0;
}
