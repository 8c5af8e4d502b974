use crate::harness::{Flavor, MySql, PASSWORD, Pipeline, Postgres, Way, create_user};

#[test]
#[ignore = "scripts/test --all"]
fn mysql_is_reached_by_tls_and_only_under_its_own_authority() {
    let (mysql, stranger) = (MySql::start(Flavor::MariaDb, &["--tls"]), MySql::oracle());
    let source = Postgres::shared().database("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let pipeline = Pipeline::between(source, mysql.database(""), Way::Direct);
    let user = create_user(&pipeline.target, &["ALL ON *.*"]);
    pipeline.target.run(&format!("ALTER USER {} REQUIRE SSL", user.user()));
    let attempt = |url: String| {
        pipeline.set_text("sink.url", &url);
        pipeline.try_catch_up()
    };
    let verified = format!("ssl-mode=verify_identity&ssl-ca={}", mysql.authority().display());

    let log = attempt(format!("{}?ssl-mode=disabled", user.url())).fails(&["denied"]);
    assert!(!log.contains(PASSWORD), "{log}");
    attempt(format!("{}?{verified}", stranger.database("").url())).fails(&["TLS", "ssl-ca"]);
    attempt(format!("{}?ssl-mode=required", MySql::mariadb().database("").url())).fails(&["TLS", "does not offer"]);
    attempt(format!("{}?ssl-mode=verify_ca", user.url())).refuses(&["no authority", "ssl-ca"]);
    attempt(format!("{}?{verified}", user.url())).succeeds();
    pipeline.assert_equal(&["t"]);

    // The binlog has a connection of its own.
    let source = mysql.database("CREATE TABLE t (id int PRIMARY KEY)");
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct);
    pipeline.set_text("source.url", &format!("{}?{verified}", pipeline.source.as_user(user.user()).url()));
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO t SELECT seq FROM seq_1_to_20000");
    pipeline.assert_equal(&["t"]);
}
