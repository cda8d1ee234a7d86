"""Random forests, extra trees and bagged trees."""
