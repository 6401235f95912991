//! The derive macro for fleetwatch's views. Use it as `fleetwatch::View`.

mod paths;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Data, DataStruct, DeriveInput, Error, Fields, Ident, LitStr, Result, Type};

use self::paths::{Node, Tree};

/// Makes a struct a view. `#[view(kind = Type)]` names its kind, and `#[view("a.path")]` where each field is.
///
/// A key that has dots goes in brackets: `metadata.labels[app.kubernetes.io/name]`. A field that the object lacks,
/// or has as null, gets its `Default`. If every path begins with `metadata`, the server sends nothing else.
#[proc_macro_derive(View, attributes(view))]
pub fn derive_view(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(&input)
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let Data::Struct(DataStruct {
        fields: Fields::Named(fields),
        ..
    }) = &input.data
    else {
        return Err(Error::new_spanned(
            name,
            "a view is a struct with named fields",
        ));
    };
    if !input.generics.params.is_empty() {
        return Err(Error::new_spanned(
            &input.generics,
            "a derived view cannot be generic",
        ));
    }
    let (kind, mut tree) = (kind_of(input)?, Tree::default());
    for field in &fields.named {
        let mut attributes = field.attrs.iter().filter(|it| it.path().is_ident("view"));
        let (Some(attribute), None, Some(ident)) =
            (attributes.next(), attributes.next(), &field.ident)
        else {
            return Err(Error::new_spanned(
                field,
                r#"this field needs one path, such as #[view("spec.nodeName")]"#,
            ));
        };
        let path: LitStr = attribute.parse_args()?;
        tree.add(&path.value(), (ident, &field.ty))
            .map_err(|problem| Error::new_spanned(&path, problem))?;
    }
    refuse_serde_attributes(input, fields.named.iter().flat_map(|it| &it.attrs))?;
    let metadata_only = tree.members.iter().all(|(key, _)| key == "metadata");
    let mut code = Code::default();
    let root = code.add_struct(&tree, &quote!(root));
    let Code { structs, fields } = code;
    Ok(quote! {
        const _: () = {
            use ::fleetwatch::__private::serde as __serde;
            #(#structs)*

            #[automatically_derived]
            impl<'de> __serde::Deserialize<'de> for #name {
                fn deserialize<D: __serde::Deserializer<'de>>(from: D) -> ::core::result::Result<Self, D::Error> {
                    #[allow(unused_mut, unused_variables)]
                    let mut root = ::core::option::Option::Some(<#root as __serde::Deserialize>::deserialize(from)?);
                    ::core::result::Result::Ok(Self { #(#fields),* })
                }
            }

            #[automatically_derived]
            impl ::fleetwatch::View for #name {
                type Kind = #kind;
                const METADATA_ONLY: bool = #metadata_only;
            }
        };
    })
}

fn kind_of(input: &DeriveInput) -> Result<Type> {
    let mut kind = None;
    for attribute in input.attrs.iter().filter(|it| it.path().is_ident("view")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("kind") || kind.is_some() {
                return Err(option.error("expected `kind = Type`, once"));
            }
            kind = Some(option.value()?.parse()?);
            Ok(())
        })?;
    }
    kind.ok_or_else(|| {
        Error::new_spanned(
            &input.ident,
            "a view needs its kind, such as #[view(kind = Pod)]",
        )
    })
}

/// They would be ignored when the view is read.
fn refuse_serde_attributes<'a>(
    input: &'a DeriveInput,
    of_fields: impl Iterator<Item = &'a syn::Attribute>,
) -> Result<()> {
    match input
        .attrs
        .iter()
        .chain(of_fields)
        .find(|it| it.path().is_ident("serde"))
    {
        Some(attribute) => Err(Error::new_spanned(
            attribute,
            "a derived view is read by its paths, and not by serde's attributes",
        )),
        None => Ok(()),
    }
}

/// One serde struct for each object on the way to a field, and the expressions that take the fields out of them.
#[derive(Default)]
struct Code {
    structs: Vec<TokenStream>,
    fields: Vec<TokenStream>,
}

impl Code {
    /// `place` is an `Option` of the new struct.
    fn add_struct(&mut self, tree: &Tree<(&Ident, &Type)>, place: &TokenStream) -> Ident {
        let mut members = Vec::new();
        for (position, (key, node)) in tree.members.iter().enumerate() {
            let member = format_ident!("m{position}");
            let ty = match node {
                Node::Field((field, ty)) => {
                    self.fields.push(quote!(#field: #place.as_mut().and_then(|it| it.#member.take()).unwrap_or_default()));
                    quote!(#ty)
                }
                Node::Object(inner) => {
                    let name = self.add_struct(
                        inner,
                        &quote!(#place.as_mut().and_then(|it| it.#member.as_mut())),
                    );
                    quote!(#name)
                }
            };
            members.push(
                quote!(#[serde(rename = #key, default)] #member: ::core::option::Option<#ty>),
            );
        }
        let name = format_ident!("__Part{}", self.structs.len());
        // The library takes no key of a map for a misspelling of another.
        let shown = if tree.is_map {
            "fleetwatch::Keys"
        } else {
            "object"
        };
        self.structs.push(quote! {
            #[derive(__serde::Deserialize)]
            #[serde(crate = "__serde", rename = #shown, expecting = "an object")]
            struct #name { #(#members),* }
        });
        name
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_mistake_is_named() {
        for (source, problem) in [
            (r#"struct V { #[view("a")] a: u8 }"#, "needs its kind"),
            ("#[view(kinds = Pod)] struct V {}", "expected `kind = Type`"),
            ("#[view(kind = Pod)] struct V(u8);", "named fields"),
            ("#[view(kind = Pod)] struct V<T> {}", "generic"),
            ("#[view(kind = Pod)] struct V { a: u8 }", "needs one path"),
            (
                r#"#[view(kind = Pod)] struct V { #[view("a")] #[serde(default = "f")] a: u8 }"#,
                "serde's attributes",
            ),
            (
                r#"#[view(kind = Pod)] struct V { #[view("a")] a: u8, #[view("a.b")] b: u8 }"#,
                "overlaps",
            ),
        ] {
            let error = super::expand(&syn::parse_str(source).unwrap())
                .unwrap_err()
                .to_string();
            assert!(error.contains(problem), "{source}: {error}");
        }
    }
}
