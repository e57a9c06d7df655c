import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.Any;
import com.google.protobuf.Field;
import com.google.protobuf.Option;
import com.google.protobuf.SourceContext;
import com.google.protobuf.Timestamp;
import com.google.protobuf.Type;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyPairGenerator;
import java.time.*;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.GenericObject;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.impl.DefaultCryptoKeyReader;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;

/**
 * Pulsar's official Java client, worked by test/rig/java_client.py.
 *
 * <p>Each line of input is a request in JSON, and is answered with a line that holds "result" or
 * "error". Bytes travel in Base64, but for payloads: those are files in the working directory, as
 * they can be large. Consumers, messages and transactions stay here, and are known by number.
 */
public class Puppet {
    /** What the JSON and Avro schemas describe. */
    public static class Order {
        public String item;
        public int quantity;

        @Override
        public String toString() {
            return quantity + " x " + item;
        }
    }

    /** Has a field of each kind that the client's JSON and Avro treat in a way of its own. */
    public static class Invoice {
        public enum State { OPEN, PAID }

        public long id;
        public double rate;
        public String note;
        public State state;
        public BigDecimal total;
        public byte[] signature;
        public UUID customer;
        public LocalDate due;
        public LocalTime cutoff;
        public LocalDateTime printed;
        public Instant issued;
        public List<Order> lines;
        public Map<String, Integer> taxes;

        @Override
        public String toString() {
            return Arrays.deepToString(new Object[] {
                id, rate, note, state, total, signature, customer, due, cutoff, printed, issued, lines, taxes});
        }
    }

    private record Sample<T>(Schema<T> schema, T value) {}

    private static final ObjectMapper JSON = new ObjectMapper();

    private final PulsarClient client;
    private final List<Object> objects = new ArrayList<>();

    Puppet(String serviceUrl, boolean transactions) throws Exception {
        client = PulsarClient.builder().serviceUrl(serviceUrl).enableTransaction(transactions).build();
    }

    public static void main(String[] arguments) throws Exception {
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err); // The client logs there.

        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var puppet = new Puppet(arguments[0], Boolean.parseBoolean(arguments[1]));
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> answer = new HashMap<>();
            try {
                answer.put("result", puppet.perform(JSON.readTree(line)));
            } catch (Exception error) {
                answer.put("error", error.toString());
            }
            answers.println(JSON.writeValueAsString(answer));
        }
        System.exit(0);
    }

    private Object perform(JsonNode request) throws Exception {
        return switch (request.get("action").asText()) {
            case "publish" -> publish(request);
            case "publish_sample" -> publishSample(request, sample(request.get("schema").asText()));
            case "subscribe" -> keep(subscribe(request));
            case "receive" -> receive(request);
            case "read" -> read(request);
            case "acknowledge" -> acknowledge(request);
            case "close" -> named(request, "consumer", Consumer.class).closeAsync().get();
            case "begin" -> keep(begin(request));
            case "commit" -> named(request, "transaction", Transaction.class).commit().get();
            case "abort" -> named(request, "transaction", Transaction.class).abort().get();
            case "describe" -> schema(request).getSchemaInfo().getSchemaDefinition();
            default -> throw new IllegalArgumentException(request.get("action").asText());
        };
    }

    private int keep(Object object) {
        objects.add(object);
        return objects.size() - 1;
    }

    private <T> T named(JsonNode request, String field, Class<T> type) {
        return request.hasNonNull(field) ? type.cast(objects.get(request.get(field).asInt())) : null;
    }

    private static Schema<?> schema(JsonNode request) {
        return switch (request.path("schema").asText("bytes")) {
            case "bytes" -> Schema.BYTES;
            case "string" -> Schema.STRING;
            case "json" -> Schema.JSON(Order.class);
            case "avro" -> Schema.AVRO(Order.class);
            case "protobuf_native" -> Schema.PROTOBUF_NATIVE(Timestamp.class);
            case "auto" -> Schema.AUTO_CONSUME();
            default -> sample(request.get("schema").asText()).schema();
        };
    }

    private static Sample<?> sample(String name) {
        Order order = new Order();
        order.item = "tea";
        order.quantity = 3;
        Instant instant = Instant.parse("2024-02-29T01:02:03.456789123Z");
        LocalDateTime local = LocalDateTime.ofInstant(instant, ZoneOffset.UTC);

        Invoice invoice = new Invoice();
        invoice.id = Long.MIN_VALUE;
        invoice.rate = Double.NaN;
        invoice.state = Invoice.State.PAID;
        invoice.total = new BigDecimal("12345678901234567890.50");
        invoice.signature = new byte[] {0, -1};
        invoice.customer = new UUID(1, 2);
        invoice.due = local.toLocalDate();
        invoice.cutoff = LocalTime.of(17, 30);
        invoice.printed = local.withNano(456_000_000);
        invoice.issued = instant.minusNanos(123);
        invoice.lines = List.of(order);
        invoice.taxes = Map.of("vat", 19);

        // This message of Protobuf's own has imports, enums, repeated fields and an Any.
        Type type = Type.newBuilder()
                .setName("Z\u00fcrich")
                .addFields(Field.newBuilder().setKind(Field.Kind.TYPE_BYTES).setNumber(-1))
                .addOptions(Option.newBuilder().setValue(Any.pack(SourceContext.newBuilder().setFileName("a").build())))
                .build();

        Schema<Order> orders = Schema.AVRO(Order.class);
        return switch (name) {
            case "avro:invoice" -> new Sample<>(Schema.AVRO(Invoice.class), invoice);
            case "json:invoice" -> new Sample<>(Schema.JSON(Invoice.class), invoice);
            case "protobuf_native:type" -> new Sample<>(Schema.PROTOBUF_NATIVE(Type.class), type);
            case "key_value:inline" -> new Sample<>(
                    Schema.KeyValue(Schema.INT64, orders, KeyValueEncodingType.INLINE), new KeyValue<>(7L, order));
            case "key_value:separated" -> new Sample<>(
                    Schema.KeyValue(orders, Schema.JSON(Order.class), KeyValueEncodingType.SEPARATED),
                    new KeyValue<>(order, order));
            case "key_value:tombstone" -> new Sample<>(
                    Schema.KeyValue(Schema.STRING, orders, KeyValueEncodingType.SEPARATED), new KeyValue<>("7", null));
            case "boolean:" -> new Sample<>(Schema.BOOL, true);
            case "int8:" -> new Sample<>(Schema.INT8, (byte) -2);
            case "int16:" -> new Sample<>(Schema.INT16, (short) -300);
            case "int32:" -> new Sample<>(Schema.INT32, -70_000);
            case "int64:" -> new Sample<>(Schema.INT64, Long.MAX_VALUE);
            case "float:" -> new Sample<>(Schema.FLOAT, 0.1f);
            case "double:" -> new Sample<>(Schema.DOUBLE, -0.1);
            case "date:" -> new Sample<>(Schema.DATE, new java.util.Date(instant.toEpochMilli()));
            case "time:" -> new Sample<>(Schema.TIME, new java.sql.Time(3_723_456));
            case "timestamp:" -> new Sample<>(Schema.TIMESTAMP, new java.sql.Timestamp(instant.toEpochMilli()));
            case "instant:" -> new Sample<>(Schema.INSTANT, instant);
            case "local_date:" -> new Sample<>(Schema.LOCAL_DATE, local.toLocalDate());
            case "local_time:" -> new Sample<>(Schema.LOCAL_TIME, local.toLocalTime());
            case "local_date_time:" -> new Sample<>(Schema.LOCAL_DATE_TIME, local);
            default -> throw new IllegalArgumentException(name);
        };
    }

    private <T> Object publishSample(JsonNode request, Sample<T> sample) throws Exception {
        try (Producer<T> producer =
                client.newProducer(sample.schema()).topic(request.get("topic").asText()).create()) {
            producer.send(sample.value());
        }
        return describe(sample.value());
    }

    private static String describe(Object value) {
        if (value instanceof GenericObject generic) {
            return describe(generic.getNativeObject());
        }
        return value instanceof KeyValue<?, ?> pair
                ? describe(pair.getKey()) + " => " + describe(pair.getValue())
                : String.valueOf(value);
    }

    private static CryptoKeyReader throwawayKey() throws Exception {
        byte[] key = KeyPairGenerator.getInstance("RSA").generateKeyPair().getPublic().getEncoded();
        String pem = "-----BEGIN PUBLIC KEY-----\n%s\n-----END PUBLIC KEY-----\n"
                .formatted(Base64.getMimeEncoder().encodeToString(key));
        String url = "data:application/x-pem-file;base64,"
                + Base64.getEncoder().encodeToString(pem.getBytes(StandardCharsets.US_ASCII));
        return DefaultCryptoKeyReader.builder().defaultPublicKey(url).build();
    }

    private Producer<byte[]> openProducer(JsonNode request) throws Exception {
        Schema<?> schema = schema(request);
        int batchSize = request.get("batch_size").asInt();
        ProducerBuilder<byte[]> builder = client
                .newProducer(schema == Schema.BYTES ? Schema.BYTES : Schema.AUTO_PRODUCE_BYTES(schema))
                .topic(request.get("topic").asText())
                .compressionType(CompressionType.valueOf(request.get("compression").asText()))
                .hashingScheme(HashingScheme.valueOf(request.get("hashing").asText()))
                .blockIfQueueFull(true)
                .enableChunking(batchSize == 0)
                .enableBatching(batchSize > 0)
                .batchingMaxMessages(batchSize)
                // Only the count and the flush end a batch.
                .batchingMaxPublishDelay(1, TimeUnit.HOURS);
        if (request.get("encrypted").asBoolean()) {
            builder.addEncryptionKey("key").cryptoKeyReader(throwawayKey());
        }
        return builder.create();
    }

    private static CompletableFuture<MessageId> send(Producer<byte[]> producer, JsonNode message)
            throws Exception {
        String file = message.get("payload").textValue();
        TypedMessageBuilder<byte[]> builder =
                producer.newMessage().value(file == null ? null : Files.readAllBytes(Path.of(file)));
        if (message.hasNonNull("key")) {
            builder.key(message.get("key").asText());
        }
        if (message.hasNonNull("binary_key")) {
            builder.keyBytes(message.get("binary_key").binaryValue());
        }
        if (message.hasNonNull("ordering_key")) {
            builder.orderingKey(message.get("ordering_key").binaryValue());
        }
        if (message.hasNonNull("event_time_ms")) {
            builder.eventTime(message.get("event_time_ms").asLong());
        }
        if (message.hasNonNull("deliver_at_ms")) {
            builder.deliverAt(message.get("deliver_at_ms").asLong());
        }
        JsonNode properties = message.get("properties");
        properties.fieldNames().forEachRemaining(n -> builder.property(n, properties.get(n).asText()));
        return builder.sendAsync();
    }

    private Object publish(JsonNode request) throws Exception {
        try (Producer<byte[]> producer = openProducer(request)) {
            List<CompletableFuture<MessageId>> receipts = new ArrayList<>();
            for (JsonNode message : request.get("messages")) {
                receipts.add(send(producer, message));
            }
            producer.flush();
            return receipts.stream().map(receipt -> partition(receipt.join())).toList();
        }
    }

    private static int partition(MessageId id) {
        return Math.max(((MessageIdAdv) id).getPartitionIndex(), 0);
    }

    private Consumer<?> subscribe(JsonNode request) throws Exception {
        return client.newConsumer(schema(request))
                .topic(request.get("topic").asText())
                .subscriptionName(request.get("subscription").asText())
                .subscriptionType(SubscriptionType.valueOf(request.get("type").asText()))
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .isAckReceiptEnabled(true)
                .acknowledgmentGroupTime(0, TimeUnit.SECONDS)
                .subscribe();
    }

    private Object receive(JsonNode request) throws Exception {
        Consumer<?> consumer = named(request, "consumer", Consumer.class);
        Message<?> message = consumer.receive(request.get("timeout_ms").asInt(), TimeUnit.MILLISECONDS);
        if (message == null) {
            return null;
        }
        Object value = message.getValue();
        Map<String, Object> fields = new HashMap<>();
        fields.put("number", keep(message.getMessageId()));
        Files.write(Path.of("received"), value == null || message.getData() == null ? new byte[0] : message.getData());
        fields.put("payload", value == null ? null : "received");
        fields.put("value", value == null || value instanceof byte[] ? null : describe(value));
        fields.put("key", message.getKey());
        fields.put("binary_key", message.hasBase64EncodedKey() ? message.getKeyBytes() : null);
        fields.put("ordering_key", message.getOrderingKey());
        fields.put("properties", message.getProperties());
        fields.put("event_time_ms", message.getEventTime());
        fields.put("partition", partition(message.getMessageId()));
        fields.put("schema_version", message.getSchemaVersion());
        return fields;
    }

    private Object read(JsonNode request) throws Exception {
        List<Object> messages = new ArrayList<>();
        try (Reader<byte[]> reader = client.newReader()
                .topic(request.get("topic").asText())
                .startMessageId(request.get("latest").asBoolean() ? MessageId.latest : MessageId.earliest)
                .readCompacted(request.get("compacted").asBoolean())
                .create()) {
            while (reader.hasMessageAvailable()) {
                Message<byte[]> message =
                        reader.readNext(request.get("timeout_ms").asInt(), TimeUnit.MILLISECONDS);
                if (message == null) {
                    throw new TimeoutException("a message was said to be available, and never came");
                }
                Map<String, Object> fields = new HashMap<>();
                fields.put("payload", message.getData());
                fields.put("key", message.getKey());
                fields.put("properties", message.getProperties());
                messages.add(fields);
            }
        }
        return messages;
    }

    private Object acknowledge(JsonNode request) throws Exception {
        Consumer<?> consumer = named(request, "consumer", Consumer.class);
        MessageId id = named(request, "message", MessageId.class);
        return consumer.acknowledgeAsync(id, named(request, "transaction", Transaction.class)).get();
    }

    private Transaction begin(JsonNode request) throws Exception {
        long lifetime = request.get("lifetime_ms").asLong();
        return client.newTransaction().withTransactionTimeout(lifetime, TimeUnit.MILLISECONDS).build().get();
    }
}
