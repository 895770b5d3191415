//! The directives that change a response's text, or give it a fixed body.

use super::*;

#[test]
fn sub_filter_replaces_the_same_text_as_nginx() {
    let sandbox = Sandbox::new();
    let page = "<a href=\"http://APP/x\">app</a> <a href=\"http://app/y\">app</a> http://ap\n".repeat(2000);
    sandbox.write("page.html", &page);
    sandbox.write("page.txt", &page);
    let both = start_both(
        &sandbox,
        "types { text/html html; text/plain txt; }",
        r#"location /once/ { alias ./; sub_filter http://app/ /$arg_to/; sub_filter >app< ><; }
        location /all/ {
            proxy_pass http://@:PORT/;
            sub_filter http://app/ https://$host/;
            sub_filter_once off;
            sub_filter_types text/plain;
            sub_filter_last_modified on;
        }"#,
    );
    let names = "content-length etag last-modified accept-ranges";
    let once = compare(&both, "GET /once/page.html?to=shop", &[], names).text();
    assert!(once.starts_with("<a href=\"/shop/x\"></a> <a href=\"http://app/y\">app</a>"), "{once:.80}");
    compare(&both, "GET /once/page.html", &[("Range", b"bytes=0-9")], names);
    assert_eq!(compare(&both, "GET /once/page.txt", &[], names).text(), page);
    // nginx passes on the upstream's `Accept-Ranges`, which is no longer true.
    let names = "content-length etag last-modified";
    assert!(!compare(&both, "GET /all/page.txt", &[], names).text().contains("http://app/"));
    compare(&both, "HEAD /all/page.html", &[], names);
}

#[test]
fn empty_gif_answers_with_an_image_of_one_pixel() {
    let sandbox = Sandbox::new();
    let both = start_both(&sandbox, "", "location = /pixel { empty_gif; }");
    compare(&both, "HEAD /pixel", &[], "content-type content-length");
    assert_eq!(compare(&both, "POST /pixel", &[], "allow").status, 405);
    let image = Client::new(both.shmeter_address()).get("/pixel").body;
    assert!(image.starts_with(b"GIF89a\x01\x00\x01\x00"));
}

#[test]
fn a_variable_that_is_read_early_has_its_value_so_far_and_gets_a_warning() {
    let sandbox = Sandbox::new();
    let both = start_both(
        &sandbox,
        "",
        r#"location /length { add_header Sent $body_bytes_sent; return 200 $request_length; }
        location /server { proxy_set_header Chosen "[$upstream_status]"; proxy_pass http://@:18091; }"#,
    );
    compare(&both, "GET /length", &[], "sent");
    assert!(compare(&both, "GET /server", &[], "").text().contains("Chosen: []"));
    let warnings = sandbox.command(&["-t"]).output().unwrap().stderr;
    let warnings = String::from_utf8(warnings).unwrap();
    assert!(warnings.contains("\"[$upstream_status]\" is used before its value is final"), "{warnings}");
}
