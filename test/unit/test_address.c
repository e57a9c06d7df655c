/*-------------------------------------------------------------------------
 *
 * test_address.c
 *	  Service URLs and topic names.
 *
 *-------------------------------------------------------------------------
 */
#include "unit/checks.h"
#include "wire/address.h"

static void
assert_host(const HostPort *address, const char *host, uint16_t port)
{
	assert_string_equal(address->host, host);
	assert_int_equal(address->port, port);
}

static void
urls_are_parsed(void **state)
{
	ServiceUrl url;

	assert_null(
		parse_service_url("PULSAR://a.example,[::1]:1,10.0.0.1:65535/", &url));
	assert_false(url.tls);
	assert_int_equal(url.n_hosts, 3);
	assert_host(&url.hosts[0], "a.example", 6650);
	assert_host(&url.hosts[1], "::1", 1);
	assert_host(&url.hosts[2], "10.0.0.1", 65535);

	assert_null(parse_service_url("pulsar+SSL://[2001:db8::1]", &url));
	assert_true(url.tls);
	assert_host(&url.hosts[0], "2001:db8::1", 6651);

	assert_null(parse_service_url(" pulsar://a:1, pulsar://b/\r\n", &url));
	assert_int_equal(url.n_hosts, 2);
	assert_host(&url.hosts[1], "b", 6650);
}

static void
bad_urls_are_explained(void **state)
{
	static const char *const cases[][2] = {
		{"", "begins with"},
		{"broker:6650", "begins with"},
		{"http://broker:8080", "pulsar://host:6650"},
		{"pulsar://user:secret@broker", "password"},
		{"pulsar://", "missing"},
		{"pulsar://a,", "missing"},
		{"pulsar://a%b", "only ASCII"},
		{"pulsar://a b", "Nothing may follow"},
		{"pulsar+ssl://a,pulsar://b", "1 to 65535"},
		{"pulsar://a:", "1 to 65535"},
		{"pulsar://a:0", "1 to 65535"},
		{"pulsar://a:65536", "1 to 65535"},
		{"pulsar://a:4294973946", "1 to 65535"},
		{"pulsar://fe80::1", "brackets"},
		{"pulsar://[::1", "closing bracket"},
		{"pulsar://[broker]", "not an IPv6"},
		{"pulsar://[::1]x", "Nothing may follow"},
		{"pulsar://a/path", "Nothing may follow"},
		{"pulsar://a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", "at most 16"},
	};
	char long_url[400] = "pulsar://";
	ServiceUrl url;

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		assert_contains(parse_service_url(cases[i][0], &url), cases[i][1]);
	memset(long_url + strlen(long_url), 'h', 300);
	assert_contains(parse_service_url(long_url, &url), "longer");
}

static void
topics_are_normalized(void **state)
{
	static const char *const cases[][2] = {
		{"orders", "persistent://public/default/orders"},
		{"größe 1:2", "persistent://public/default/größe 1:2"},
		{"t/n/orders", "persistent://t/n/orders"},
		{"persistent://t/n/o-partition-1", "persistent://t/n/o-partition-1"},
	};
	char topic[TOPIC_NAME_SIZE];

	for (size_t i = 0; i < COUNT_OF(cases); i++)
	{
		assert_null(normalize_topic(cases[i][0], "public/default", topic));
		assert_string_equal(topic, cases[i][1]);
	}
}

static void
bad_topics_are_explained(void **state)
{
	static const char *const cases[][2] = {
		{"", "empty"},
		{"t//o", "empty"},
		{"t/n/", "empty"},
		{"..", "\"..\""},
		{"n/o", "has the form"},
		{"t/cluster/n/o", "has the form"},
		{"persistent://o", "has the form"},
		{"non-persistent://t/n/o", "Non-persistent"},
		{"Persistent://t/n/o", "begins with"},
		{"t!/n/o", "only ASCII"},
		{"a\nb", "control"},
		{"a\xC2\x85", "control"},
		{"a\xC0\xAF", "UTF-8"},
		{"a ", "space"},
	};
	char topic[TOPIC_NAME_SIZE];

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		assert_contains(normalize_topic(cases[i][0], "t/n", topic),
						cases[i][1]);
}

static void
longest_topic_has_room_for_a_partition(void **state)
{
	size_t room = TOPIC_NAME_SIZE - sizeof("persistent://t/n/");
	char text[TOPIC_NAME_SIZE] = "";
	char topic[TOPIC_NAME_SIZE];
	char name[PARTITION_NAME_SIZE];

	memset(text, 'x', room);
	assert_null(normalize_topic(text, "t/n", topic));
	partition_name(topic, 0, 0, name);
	assert_string_equal(name, topic);
	partition_name(topic, UINT32_MAX, UINT32_MAX - 1, name);
	assert_string_equal(name + strlen(topic), "-partition-4294967294");

	text[room] = 'x';
	assert_contains(normalize_topic(text, "t/n", topic), "longer");
}

static void
namespaces_are_checked(void **state)
{
	assert_null(check_namespace("my-tenant/v1.0"));
	assert_contains(check_namespace("tenant"), "has the form");
	assert_contains(check_namespace("a/b/c"), "has the form");
	assert_contains(check_namespace("a/"), "empty");
	assert_contains(check_namespace("a/b c"), "only ASCII");
}

static void
partitions_know_their_topic(void **state)
{
	static const char *const cases[][2] = {
		{"t-partition-0", "t"},
		{"t-partition-1-partition-22", "t-partition-1"},
		{"t-partition-", "t-partition-"},
		{"t-partition-1x", "t-partition-1x"},
		{"t1", "t1"},
		{"", ""},
	};
	char topic[TOPIC_NAME_SIZE];

	for (size_t i = 0; i < COUNT_OF(cases); i++)
	{
		topic_of_partition(cases[i][0], topic);
		assert_string_equal(topic, cases[i][1]);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(urls_are_parsed),
		cmocka_unit_test(bad_urls_are_explained),
		cmocka_unit_test(topics_are_normalized),
		cmocka_unit_test(bad_topics_are_explained),
		cmocka_unit_test(longest_topic_has_room_for_a_partition),
		cmocka_unit_test(namespaces_are_checked),
		cmocka_unit_test(partitions_know_their_topic),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
